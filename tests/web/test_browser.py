"""Tests of the web UI in Chromium, against the real server. A script error or a dialog also fails a test."""

import signal
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.support.factories import MARKUP
from tests.support.sample_class import read_decision_reasons, read_grades, read_totals, run_server

pytestmark = pytest.mark.browser
INITIAL_TOTALS = {"s1": 8, "s2": 1, "s3": 1, "s4": 1, "s5": 1, "s6": 10, "s7": 1, "s8": None}


@pytest.fixture
def open_browser_session(browser, weeks_class):
    """A factory that starts a server and a browser context for one TA, and returns the page."""
    errors = []
    with ExitStack() as stack:

        def open_session(path="", **options):
            server = stack.enter_context(run_server(weeks_class))
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.set_default_timeout(15_000)
            page.on("pageerror", lambda error: errors.append(error.message))
            page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
            allowed_prefixes = server.link.rsplit("/", 2)[0], "data:", "chrome", "blob:"
            page.on("request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url))
            page.goto(server.link + path)
            page.server = server
            return page

        yield open_session
    assert errors == []


class MouseDriver:
    def __init__(self, page):
        self.page = page

    def navigate(self, selector, key=None):
        with self.page.expect_navigation():
            self.page.click(selector)

    def toggle(self, selector, key=None):
        self.page.click(selector)

    def enter_text(self, selector, text, key=None):
        self.page.fill(selector, text)

    def select_option(self, selector, value, key=None):
        self.page.select_option(selector, value)


class KeyboardDriver(MouseDriver):
    """Operates a control by its shortcut key, or else by pressing Tab until it has the focus."""

    def navigate(self, selector, key=None):
        if not key:
            self._focus_with_tab(selector)
        elif len(key) == 1:
            self.page.keyboard.press("Escape")
        with self.page.expect_navigation():
            self.page.keyboard.press(key or "Enter")

    def toggle(self, selector, key=None):
        self._focus_control(selector, key)
        if not key:
            self.page.keyboard.press("Space")

    def enter_text(self, selector, text, key=None):
        self._focus_control(selector, key)
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(text)

    def select_option(self, selector, value, key=None):
        self._focus_control(selector, key)
        self.page.keyboard.type(value)

    def _focus_control(self, selector, key):
        if key:
            self.page.keyboard.press("Escape")
            self.page.keyboard.press(key)
        else:
            self._focus_with_tab(selector)

    def _focus_with_tab(self, selector):
        target = self.page.locator(selector).first.element_handle()
        for _ in range(150):
            if target.evaluate("e => e === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {selector}")


def button_selector(label):
    return f"button:has-text('{label}')"


def tab_selector(label):
    return f"nav.bar a:has-text('{label}')"


def assert_heading(page, title):
    expect(page.locator("h1")).to_have_text(title)


@pytest.mark.parametrize("driver_class", [MouseDriver, KeyboardDriver])
def test_full_review_workflow(open_browser_session, weeks_class, driver_class):
    page, course = open_browser_session(), weeks_class
    driver = driver_class(page)
    assert read_totals(course) == INITIAL_TOTALS

    driver.navigate(tab_selector("Review"))
    assert_heading(page, "s6 is held")
    driver.navigate(button_selector("Clear the hold"), "c")
    assert not any("reached" in reason for reason in read_grades(course)["s6"].holds)
    assert_heading(page, "Nothing of s5 could run")
    driver.navigate("a:has-text('Next')", "n")
    assert_heading(page, "A fix for s4")
    expect(page.locator(".diff .added")).to_contain_text("pred - target")
    driver.enter_text("[name=penalty]", "2")
    driver.navigate(button_selector("Accept the fix"), "a")
    assert read_totals(course)["s4"] == 8
    expect(page.locator("#outcome")).to_contain_text("s4 1 → 8")

    assert_heading(page, "Group g1: 2 students")
    expect(page.locator("#code")).to_contain_text("cumsum")
    driver.navigate(button_selector("All"), "1")
    assert read_totals(course)["s2"] == 10
    driver.navigate("#outcome button", "u")
    assert read_totals(course)["s2"] == 1
    assert_heading(page, "Group g1: 2 students")
    driver.enter_text("#rule [name=reason]", "The right idea", "r")
    driver.navigate(button_selector("Half"), "5")
    assert [read_grades(course)[roll].check_scores[1].decision for roll in ("s2", "s3")] == [
        "A TA ruled that this keeps 50%: The right idea"
    ] * 2
    driver.navigate(button_selector("Nothing"), "0")
    assert read_grades(course)["s7"].pending_points == 0
    expect(page.locator("#queue .settled")).to_have_count(4)

    assert_heading(page, "Nothing of s5 could run")
    driver.navigate("a:has-text('Mend a copy')", "e")
    driver.enter_text("textarea", page.input_value("textarea").replace("def broken(:", ""), "e")
    driver.navigate(button_selector("Try it"), "Control+Enter")
    expect(page.locator("#result")).to_contain_text("loss 0 → 9")
    assert read_totals(course)["s5"] == 1
    driver.enter_text("[name=reason]", "A stray line", "r")
    driver.navigate(button_selector("Keep this copy"), "Enter")
    assert read_totals(course)["s5"] == 10 and "broken" not in course.run("show", "s5", "--source")

    driver.navigate(tab_selector("Class"))
    driver.enter_text("#search", "soren", "/")
    driver.navigate("#students tbody tr:visible a", "Enter")
    assert_heading(page, "Søren Example")
    driver.enter_text("#extend [name=days]", "2", "x")
    driver.enter_text("#extend [name=reason]", "A medical note")
    driver.navigate(button_selector("Extend"), "Enter")
    assert read_totals(course)["s1"] == 10
    driver.select_option("[name=check]", "layout", "o")
    driver.enter_text("#override [name=points]", "0,5")
    driver.enter_text("#override [name=reason]", "Sent by post")
    driver.navigate(button_selector("Set the mark"), "Enter")
    expect(page.locator(".total")).to_contain_text("9.5 / 20 provisional")

    driver.navigate(tab_selector("Mark by hand"))
    driver.navigate("a:has-text('The plot shows')")
    assert page.locator("#exhibits img").evaluate("e => e.naturalWidth") == 600
    driver.enter_text("[name=new]", "No labels", "c")
    driver.enter_text("#mark [name=cost]", "1")
    driver.navigate(button_selector("Save"), "s")
    driver.toggle("[name=comment]", "1")
    driver.navigate(button_selector("Save"), "s")
    driver.enter_text("#mark [name=points]", "2", "m")
    driver.enter_text("[name=note]", "Half of it is cut off", "r")
    driver.navigate(button_selector("Save"), "s")
    for _ in range(4):
        driver.navigate(button_selector("Save"), "s")
    assert_heading(page, "Everyone is marked")
    assert [grade.check_scores[2].points for grade in read_grades(course).values() if grade.check_scores] == [
        3,
        3,
        2,
        4,
        4,
        4,
        4,
    ]
    driver.toggle("#comments summary")
    driver.enter_text("#comments [name=text]", "The axes have no labels")
    driver.enter_text("#comments [name=cost]", "0.5")
    driver.navigate(button_selector("Change"), "Enter")
    assert [grade.check_scores[2].points for grade in read_grades(course).values() if grade.check_scores] == [
        3.5,
        3.5,
        2,
        4,
        4,
        4,
        4,
    ]
    assert "The axes have no labels (-0.5)" in read_grades(course)["s2"].check_scores[2].decision

    driver.navigate(tab_selector("Mark by hand"))
    table = "roll;answer\n" + "".join(f"S{number};6\n" for number in range(1, 8))
    page.set_input_files("[name=table]", {"name": "marks.csv", "mimeType": "text/csv", "buffer": table.encode()})
    driver.navigate(button_selector("Enter the marks"))
    final_totals = {"s1": 19, "s2": 15, "s3": 13.5, "s4": 18, "s5": 20, "s6": 20, "s7": 11, "s8": None}
    assert read_totals(course) == final_totals and not any(grade.needs_review for grade in read_grades(course).values())
    expect(page.locator("#median")).to_have_text("18")

    page.server.stop(signal.SIGINT)
    assert course.totals() == final_totals and list(course.results.rglob("OUT-OF-DATE.txt")) == []
    assert "Published 7 students" in course.run("publish")


def test_every_decision_is_listed_and_can_be_undone(open_browser_session, weeks_class):
    course = weeks_class
    before, fix = read_grades(course), read_grades(course)["s4"].fixes[0].group
    (course.folder / "assignment.py").write_text(course.solution)
    for command in (
        "rule g1 --credit 1",
        f"accept {fix} --penalty 0",
        "clear s6",
        "extend s1 --days 9",
        "override s8 total 5",
        "rerun s5 --with assignment.py --keep",
        "remove s7",
    ):
        course.run(*command.split(), "--reason", "From the terminal")
    page = open_browser_session("decisions")
    for remaining_count in range(7, 0, -1):
        expect(page.locator(".settled")).to_have_count(remaining_count)
        MouseDriver(page).navigate(".settled button")
    assert read_grades(course) == before


def test_conflicting_decision_of_second_ta_is_rejected(open_browser_session, weeks_class):
    first, second = open_browser_session(), open_browser_session()

    def open_both(path):
        for page in first, second:
            page.goto(page.server.link + path)

    open_both("review?card=g1")
    second.fill("#rule [name=reason]", "Mine")
    MouseDriver(first).navigate(button_selector("Half"))
    MouseDriver(second).navigate(button_selector("All"))
    expect(second.locator("#outcome")).to_contain_text("decided this first")
    expect(second.locator("#outcome")).to_contain_text("keeps 50%")
    assert read_totals(weeks_class)["s2"] == 5.5

    open_both("review?card=g2")  # a ruling and a fix for the same marks
    MouseDriver(first).navigate(button_selector("Nothing"))
    MouseDriver(second).navigate(button_selector("Accept the fix"))
    expect(second.locator("#outcome")).to_contain_text("has changed since you opened it")
    assert read_totals(weeks_class)["s4"] == 1

    open_both("mark?check=plot")
    MouseDriver(first).navigate(button_selector("Save"))
    second.fill("[name=note]", "Mine")
    second.fill("#mark [name=points]", "0")
    MouseDriver(second).navigate(button_selector("Save"))
    expect(second.locator("#outcome")).to_contain_text("decided this first")
    assert read_grades(weeks_class)["s1"].check_scores[2].points == 4 and second.input_value("[name=note]") == "Mine"

    first.goto(first.server.link + "mark?check=plot&roll=s2")  # other items of one student are no conflict
    second.goto(second.server.link + "mark?check=answer&roll=s2")
    for page in first, second:
        MouseDriver(page).navigate(button_selector("Save"))
    assert read_totals(weeks_class)["s2"] == 15.5


def test_shards_partition_review_items_and_students(open_browser_session):
    page = open_browser_session("review")
    all_items, shard_items, progress_labels = page.locator("#queue li").all_inner_texts(), [], []
    for number in "123":
        page.goto(page.server.link + "review")
        page.fill("[name=number]", number)
        page.fill("[name=of]", "3")
        MouseDriver(page).navigate(button_selector("Take"))
        shard_items += page.locator("#queue li").all_inner_texts()
        MouseDriver(page).navigate(tab_selector("Mark by hand"))
        progress_labels.append(page.locator(".item .muted").first.inner_text().strip())
    assert sorted(shard_items) == sorted(all_items) and progress_labels == [
        "0 of 3 marked",
        "0 of 2 marked",
        "0 of 2 marked",
    ]


@pytest.mark.parametrize("delay_ms", [0, 400], ids=["on one page", "across two"])
def test_double_click_stores_one_decision(open_browser_session, weeks_class, delay_ms):
    page = open_browser_session("mark?check=answer")
    page.hover(button_selector("Save"))
    for count in 1, 2:
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        page.wait_for_timeout(delay_ms)
        if delay_ms:
            page.hover(button_selector("Save"))
    expect(page.locator("#outcome")).to_contain_text("Marked answer 6")
    assert read_decision_reasons(weeks_class) == ["marked answer 6"]


def test_reload_preserves_drafts_and_repeats_no_decision(open_browser_session, weeks_class):
    page = open_browser_session("review?card=g1")
    page.fill("#rule [name=reason]", "Half typed")
    page.reload()
    MouseDriver(page).navigate(button_selector("Half"))
    page.reload()
    expect(page.locator("#outcome")).to_contain_text("Half typed")
    assert read_decision_reasons(weeks_class) == ["ruling on g1 (loss) keeps 50%: Half typed"]

    page.goto(page.server.link + "edit?roll=s5")
    page.fill("textarea", text := "\n" + weeks_class.solution)
    page.reload()
    MouseDriver(page).navigate(button_selector("Try it"))
    page.reload()
    assert page.input_value("textarea") == text
    expect(page.locator("#result .total")).to_have_text("1 → 10 / 20")


def test_killed_server_is_reported_and_loses_no_data(open_browser_session, weeks_class):
    page = open_browser_session("review?card=g1")
    MouseDriver(page).navigate(button_selector("Half"))
    page.server.stop(signal.SIGKILL)
    page.fill("#rule [name=reason]", "Not to be lost")
    page.click(button_selector("All"))
    expect(page.locator("#stopped")).to_be_visible()
    assert page.input_value("#rule [name=reason]") == "Not to be lost"
    assert read_totals(weeks_class) == INITIAL_TOTALS | {"s2": 5.5, "s3": 5.5}

    open_browser_session().server.stop()
    assert weeks_class.totals()["s2"] == 5.5
    assert '<td class="number" data-value="5.5">' in (weeks_class.results / "report/index.html").read_text()


def test_untrusted_names_output_and_images_do_not_execute(open_browser_session, weeks_class):
    weeks_class.run("override", "s7", "layout", 0, "--reason", MARKUP)
    page = open_browser_session()
    for path, selectors in {
        "": ["#students tbody"],
        "student?roll=s7": ["h1", "#check-loss .text", ".settled", ".source"],
        "review?card=g3": [".whose", ".verdict .text", "#code .faulty"],
        "edit?roll=s7": [".heading", ".verdict .text", "textarea"],
        "mark?check=answer&roll=s7": ["#points .heading", ".prose", ".output"],
        "decisions": [".settled"],
    }.items():
        page.goto(page.server.link + path)
        for selector in selectors:
            assert "<img src=x onerror=alert(1)>" in page.locator(selector).first.text_content()
        assert page.locator("img[src=x]").count() == 0

    page.goto(page.server.link + "mark?check=plot&roll=s7")
    assert page.locator("#exhibits img").evaluate("e => e.naturalWidth") == 200
    svg, html = (
        page.locator(f"a:text-is('{name}')").first.evaluate("a => a.href") for name in ("plots/loss.svg", "x.html")
    )
    assert page.server.link.split("/")[3] not in svg
    page.goto(svg)  # by itself, too, it runs nothing
    assert page.locator("rect").count() == 1
    assert page.request.get(html).headers["content-disposition"].startswith("attachment")


def test_pages_have_no_horizontal_overflow_on_mobile(open_browser_session):
    page = open_browser_session(viewport={"width": 340, "height": 640})
    paths = "review", "review?card=g3", "student?roll=s7", "edit?roll=s7", "marking", "mark?check=answer&roll=s7"
    for path in "", "decisions", *paths:
        page.goto(page.server.link + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, path


def test_cross_site_form_and_iframe_are_rejected(open_browser_session, weeks_class, browser):
    link = open_browser_session().server.link
    with browser.new_context() as context:
        page = context.new_page()
        fields = {"roll": "s2", "check": "total", "points": 20, "reason": "Forged", "since": 0}
        form = "".join(f'<input name="{name}" value="{value}">' for name, value in fields.items())
        page.set_content(f'<iframe src="{link}"></iframe><form method="post" action="{link}override">{form}<button>')
        assert "Søren" not in page.frames[1].content()
        MouseDriver(page).navigate("button")
        assert "Refused: the request came from another site." in page.content()
    assert read_totals(weeks_class) == INITIAL_TOTALS
