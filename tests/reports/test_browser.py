"""The HTML pages, opened from disk in Chromium. Every test also fails on a console error, a dialog or a request."""

import pytest
from playwright.sync_api import expect

from grader.judging.marks import Where
from grader.reports.html import render_feedback_page, write_report
from tests.support.factories import (
    MARKUP,
    NO_REVIEW,
    FakeClassStore,
    FakeStore,
    create_check_score,
    create_grade,
    create_hostile_class,
    generate_class,
)

pytestmark = pytest.mark.browser

FOUR_GRADES = [
    create_grade(
        "r10",
        create_check_score(points=9, mistake_id="sign", message="The `sign` is wrong."),
        name="Zoë Madeup",
        flags=("Look.",),
    ),
    create_grade("r2", name="Bo Example", status="missing", total=None),
    create_grade("r1", create_check_score(status="passed", points=100), name="ada Example"),
    create_grade("r3", create_check_score(points=20.5), name="Søren Placeholder", pending_points=10),
]


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))
        yield page
    assert errors == []


@pytest.fixture
def open_report(page, tmp_path):
    def open_report(grades, review=NO_REVIEW, store=None, title="Lab"):
        """Write the report and open its index. Return the URLs of the index and of the first student's two pages."""
        store = store or FakeStore()
        write_report(tmp_path, title, grades, review, store)
        (tmp_path / "feedback.html").write_text(render_feedback_page(title, grades[0], store), encoding="utf-8")
        page.goto((tmp_path / "index.html").as_uri())
        return page.url, page.eval_on_selector("tbody a", "a => a.href"), (tmp_path / "feedback.html").as_uri()

    return open_report


def get_visible_rolls(page):
    return page.locator("#students tbody tr:visible a").all_inner_texts()


@pytest.mark.parametrize(
    ("column", "ascending", "descending"),
    [
        ("Roll", "r1 r2 r3 r10", "r10 r3 r2 r1"),
        ("Name", "r1 r2 r3 r10", "r10 r3 r2 r1"),
        ("Total", "r10 r3 r1 r2", "r1 r3 r10 r2"),
        ("Not passed", "r1 r10 r3 r2", "r10 r3 r1 r2"),
    ],
)
def test_header_click_toggles_sort_order_with_empty_cells_last(page, open_report, column, ascending, descending):
    open_report(FOUR_GRADES)
    for expected in (ascending, descending):
        page.get_by_role("button", name=column).click()
        assert get_visible_rolls(page) == expected.split()


@pytest.mark.parametrize(
    ("query", "expected_rolls"), [("R1", "r10 r1"), ("zoe", "r10"), ("soren", "r3"), (" example ADA", "r1"), ("(", "")]
)
def test_search_ignores_case_and_accents(page, open_report, query, expected_rolls):
    open_report(FOUR_GRADES)
    page.fill("#search", query)
    assert get_visible_rolls(page) == expected_rolls.split()
    expect(page.locator("#shown")).to_have_text(f"{len(expected_rolls.split())} of 4")


def test_select_filters_by_status_check_and_mistake(page, open_report):
    open_report(FOUR_GRADES)
    for label, expected_rolls in {
        "To review": "r3",
        "Flagged": "r10",
        "Missing": "r2",
        "Did not pass loss.svm": "r10 r3",
        "The sign is wrong.": "r10",
        "Everyone": "r10 r2 r1 r3",
    }.items():
        page.select_option("#show", label=label)
        assert get_visible_rolls(page) == expected_rolls.split()


def test_mistake_and_check_links_filter_table(page, open_report):
    open_report(FOUR_GRADES)
    page.fill("#search", "nobody")
    page.click("#mistakes a")
    assert get_visible_rolls(page) == ["r10"]
    page.click("#checks a")
    assert get_visible_rolls(page) == ["r10", "r3"]
    expect(page.locator("#students table")).to_be_in_viewport()


@pytest.mark.parametrize("navigation", ["Back", "the page's own link", "a reload", "a copied address"])
def test_table_state_survives_navigation(page, open_report, navigation):
    open_report([*FOUR_GRADES, create_grade("r4", create_check_score(points=50), name="Di Placeholder")])
    page.fill("#search", "placeholder")
    page.select_option("#show", label="Did not pass loss.svm")
    page.get_by_role("button", name="Total").dblclick()
    url = page.url
    if navigation == "a reload":
        page.reload()
    else:
        page.get_by_role("link", name="r3").click()
        expect(page.locator("h1")).to_have_text("Søren Placeholder")
    if navigation == "Back":
        page.go_back()
    elif navigation == "the page's own link":
        page.get_by_role("link", name="Lab").click()
    elif navigation == "a copied address":
        page = page.context.new_page()
        page.goto(url)
    expect(page.locator("#shown")).to_have_text("2 of 5")
    assert get_visible_rolls(page) == ["r4", "r3"] and page.input_value("#search") == "placeholder"
    expect(page.locator("#show option:checked")).to_have_text("Did not pass loss.svm")


def test_print_layout_does_not_overflow(page, open_report):
    page.set_viewport_size({"width": 680, "height": 900})
    page.emulate_media(media="print")
    for url in open_report(*generate_class(50), FakeClassStore()):
        page.goto(url)
        page.evaluate("window.dispatchEvent(new Event('beforeprint'))")
        assert page.locator("details:not([open])").count() == 0
        max_right_script = (
            "Math.max(...[...document.querySelectorAll('td, code')].map(e => e.getBoundingClientRect().right))"
        )
        assert page.evaluate(max_right_script) <= 680


def test_quoted_line_fits_narrow_viewport(page, open_report):
    line = "return " + " + ".join(["a_long_name"] * 15)
    page.set_viewport_size({"width": 320, "height": 640})
    store = FakeStore({"a.py": f"def f():\n        {line}\n".encode()})
    page.goto(open_report([create_grade("a", create_check_score(where=Where("a.py", 2)))], store=store)[2])
    quote = page.locator(".verdict .quote code")
    assert quote.inner_text() == line and quote.evaluate("e => e.scrollWidth <= e.clientWidth")


def test_links_navigate_between_table_verdict_and_source_line(page, open_report):
    grade = create_grade("a/b #1", create_check_score("loss 100%", where=Where("my file.py", 301)))
    open_report([grade], store=FakeStore({"my file.py": b"right\n" * 300 + b"wrong\n"}))
    page.get_by_role("link", name="a/b #1").click()
    page.get_by_role("link", name="my file.py:301").click()
    expect(page.locator(".faulty:target")).to_have_text("wrong")
    expect(page.locator(".faulty:target")).to_be_in_viewport()
    page.get_by_role("link", name="loss 100%").click()
    expect(page.locator(".verdict:target")).to_be_in_viewport()
    page.get_by_role("link", name="Lab").click()
    expect(page.locator("#shown")).to_have_text("1 of 1")


def test_group_links_to_example_verdict(page, open_report):
    grades, review = generate_class(20)
    open_report(grades, review, FakeClassStore())
    page.locator(".group a").first.click()
    expect(page.locator(".verdict:target")).to_contain_text(review.groups[0].check_scores[0].message)
    expect(page.locator("header")).to_contain_text(review.groups[0].rolls[0])


def test_filter_and_sort_with_2000_students(page, open_report):
    open_report(*generate_class(2000))
    page.fill("#search", "x199")
    page.get_by_role("button", name="Roll").dblclick()
    assert get_visible_rolls(page) == [f"00x{number}" for number in range(1999, 1989, -1)]


def test_markup_is_rendered_as_text(page, open_report):
    index, *student_pages = open_report(*create_hostile_class(), MARKUP)
    student_page_selectors = ["h1", "#notes p", ".verdict .text", ".verdict pre", ".faulty", "aside", "figure h3"]
    for url, selectors in {
        index: ["h1", "tbody td:nth-child(2)", "#stuck p", ".group pre", "#flags p", ".mistake p"],
        **dict.fromkeys(student_pages, student_page_selectors),
    }.items():
        page.goto(url)
        for selector in selectors:
            expect(page.locator(selector).first).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0
        assert page.locator("script").count() == (url == index)


@pytest.mark.parametrize("long_words", [False, True])
def test_narrow_viewport_has_no_horizontal_scroll(page, open_report, long_words):
    page.set_viewport_size({"width": 320, "height": 640})
    report = (*create_hostile_class(), "W" * 200) if long_words else (*generate_class(50), FakeClassStore())
    for url in open_report(*report):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
