"""The HTML pages, read without a browser."""

import ast
import math
import os
import re
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from grader.gradebook.permissions import apply_directory_permissions
from grader.judging.marks import Curve, Timing, Where
from grader.models import Student, Upload
from grader.reports import terminal
from grader.reports.html import render_feedback_page, report, write_report
from grader.reports.html.highlight import MAX_LINE_LENGTH, highlight_lines
from grader.reports.html.listing import MAX_HIGHLIGHTED_BYTES, MAX_LISTED_BYTES, MAX_LISTED_FILES
from grader.reports.html.plots import GRID_SIZE, MAX_POINTS, build_plot
from grader.scoring.models import FlagGroup, PlotData, ReviewQueue
from tests.support.factories import (
    MARKUP,
    NO_REVIEW,
    FakeStore,
    create_check_score,
    create_grade,
    create_hostile_class,
    generate_class,
)


def strip_tags(html):
    return unescape(re.sub(r"<[^>]*>", "", html))


def extract_text(html):
    return " ".join(strip_tags(html).split())


def find_section(html, id):
    return re.search(rf'<section id="{id}".*?</section>', html, re.DOTALL)[0]


def get_annotated_lines(html):
    rows = re.findall(r'<code class="faulty"[^>]*data-line="(\d+)">(.*?)\n</code>', html)
    return {int(number): strip_tags(line) for number, line in rows}


def read_pages(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(directory).as_posix(): path.read_text(encoding="utf-8") for path in files}


def write_and_read_report(directory, grades, review=NO_REVIEW, store=None, title="Lab"):
    write_report(directory, title, grades, review, store or FakeStore())
    return read_pages(directory)


def render_source_page(content, line=1):
    return render_feedback_page(
        "Lab", create_grade("a", create_check_score(where=Where("a.py", line))), FakeStore({"a.py": content})
    )


def test_median_and_mean_exclude_students_without_total(tmp_path):
    grades = [create_grade("a", total=10), create_grade("b", total=20, pending_points=5), create_grade("c", total=90)]
    index = write_and_read_report(tmp_path, [*grades, create_grade("d", status="missing", total=None)])["index.html"]
    assert (
        extract_text(find_section(index, "summary"))
        == "4 in the class 2 graded 1 to review 1 missing 20 median 40 mean"
    )


def test_histogram_bin_boundaries(tmp_path):
    grades = [create_grade(str(total), total=total, max_points=3) for total in (0, 0.89, 0.9, 2.7, 3)]
    bands = re.findall(
        r"<title>(.*?)</title>", find_section(write_and_read_report(tmp_path, grades)["index.html"], "distribution")
    )
    assert [band for band in bands if "0 students" not in band] == [
        "0 to 0.3: 1 student",
        "0.6 to 0.9: 1 student",
        "0.9 to 1.2: 1 student",
        "2.7 to 3: 2 students",
    ]


def test_pass_rate_excludes_ungraded_and_never_rounds_to_100(tmp_path):
    grades = [
        create_grade(
            str(n),
            create_check_score("easy", "passed" if n else "partial"),
            create_check_score("hard", "passed" if n < 75 else "skipped"),
        )
        for n in range(300)
    ]
    index = write_and_read_report(tmp_path, [*grades, create_grade("absent", status="missing", total=None)])[
        "index.html"
    ]
    assert extract_text(find_section(index, "checks")).endswith("easy 99% hard 25%")


def test_mistakes_are_sorted_by_student_count(tmp_path):
    rare_scores = [create_check_score(id, mistake_id="rare", message="Rare.") for id in "xyz"]
    common_score = create_check_score("x", mistake_id="common", message="Common.")
    index = write_and_read_report(
        tmp_path, [create_grade("a", *rare_scores), create_grade("b", common_score), create_grade("c", common_score)]
    )["index.html"]
    assert (
        extract_text(find_section(index, "mistakes"))
        == "Commonest mistakes 2 students Common. x 1 student Rare. x, y, z"
    )


def test_unnamed_mistakes_are_counted(tmp_path):
    shared_scores = [
        create_check_score(id, message="It differs.", example="Got 3.", signature_id=number)
        for number, id in enumerate("xy")
    ]
    other = create_check_score("x", message="It differs.", example="Got 4.", signature_id=7)
    crashes = [create_check_score("x", "crashed", message="NameError", signature_id=number) for number in (8, 9, 10)]
    grades = [
        create_grade("a", *shared_scores),
        create_grade("b", *shared_scores),
        create_grade("c", other),
        *(create_grade(f"d{n}", crashes[n]) for n in range(3)),
    ]
    assert extract_text(find_section(write_and_read_report(tmp_path, grades)["index.html"], "mistakes")) == (
        "Commonest mistakes 3 students NameError x 2 students It differs. Got 3. x, y 1 student It differs. Got 4. x"
    )


def test_status_counts_match_terminal_summary(tmp_path):
    grades, review = generate_class(100)
    grades[0] = replace(grades[0], holds=("Why.",))
    counts = terminal.format_class_summary(grades).partition(": ")[2].partition(".")[0].replace(",", "")
    assert f"100 in the class {counts} " in extract_text(
        find_section(write_and_read_report(tmp_path, grades, review)["index.html"], "summary")
    )


def test_backticks_render_as_code():
    page = render_feedback_page(
        "Lab", create_grade("a", create_check_score(message="`a < b` is <wrong>.")), FakeStore()
    )
    assert "<code>a &lt; b</code> is &lt;wrong&gt;." in page


def test_provisional_total_short_curve_and_separate_scale_are_labelled():
    def find_labels(student, holds=()):
        figures = PlotData((Curve("Loss", student, [4, 3, 2, 1]),))
        page = extract_text(
            render_feedback_page("Lab", create_grade(holds=holds), FakeStore(figures=figures)).partition("</style>")[2]
        )
        return [
            label
            for label in ("provisional", "ends after 2 of 4 epochs", "another scale, from 1 to 4")
            if label in page
        ]

    assert find_labels([5, 4, 3, 2]) == []
    assert find_labels([400, 300], holds=("Why.",)) == [
        "provisional",
        "ends after 2 of 4 epochs",
        "another scale, from 1 to 4",
    ]


def test_review_queue_lists_import_errors_then_groups_then_flags(tmp_path):
    grades, review = generate_class(50)
    queue = extract_text(find_section(write_and_read_report(tmp_path, grades, review)["index.html"], "review"))
    group = review.groups[0]
    command = f"grader rule {group.id} --credit SHARE --reason TEXT --out {tmp_path.parent}"
    parts = [f"00x0047 {review.unrunnable[0].message}", group.check_scores[0].example, command, review.flags[0].text]
    assert sorted(parts, key=queue.index) == parts


def test_empty_class_renders_index(tmp_path):
    assert "Nothing needs a person." in write_and_read_report(tmp_path, [])["index.html"]


def test_verdict_shows_all_student_visible_fields():
    verdict = create_check_score(
        status="partial", points=2.5, message="Why.", example="1 and 2", notes=("Ties.",), decision="Ruled."
    )
    page = extract_text(render_feedback_page("Lab", create_grade("a", verdict, notes=("A day late.",)), FakeStore()))
    assert "loss.svm The loss is right partial 2.5 / 10 Why.1 and 2" in page
    assert all(part in page for part in ("Ties.", "Ruled.", "A day late.", "2.5 / 100"))


def test_header_shows_student_upload_and_lateness():
    student = Student(roll="007", name="Bo Example", upload=Upload(filename="a.zip", source_path=""), late_seconds=5400)
    assert "Bo Example 007 · a.zip · 1.5 h late" in extract_text(
        render_feedback_page("Lab", create_grade(student=student), FakeStore())
    )


def test_ungraded_student_page_shows_reason_and_no_total():
    page = extract_text(
        render_feedback_page("Lab", create_grade(status="unreadable", total=None, message="Cut short."), FakeStore())
    )
    assert "\N{EN DASH} / 100 unreadable Cut short." in page


def test_private_details_appear_only_on_ta_page(tmp_path):
    upload = Upload(filename="a.zip", source_path="secret-place", flags=("secret",))
    other = Upload(filename="secret-other.zip", source_path="elsewhere")
    student = Student(roll="a", upload=upload, others=(other,), flags=("secret",))
    verdict = create_check_score(mistake_id="secret", pending_signature_id=987654, where=Where("a.py", 1))
    grade = create_grade("a", verdict, student=student, flags=("secret-flag",), pending_points=10)
    store = FakeStore({"a.py": b"pass\n"})

    feedback = render_feedback_page("Lab", grade, store)
    assert not re.search(r'secret|987654|ruling|at stake|<script|script-src|src=|url\(|href="[^#]', feedback)
    (page,) = (
        page for name, page in write_and_read_report(tmp_path, [grade], store=store).items() if name != "index.html"
    )
    assert all(part in page for part in ("secret-flag", "secret-other.zip", "secret-place", "Awaits a ruling"))


def test_markup_is_escaped_on_every_page(tmp_path):
    grades, review, store = create_hostile_class()
    for page in [
        *write_and_read_report(tmp_path, grades, review, store, MARKUP).values(),
        render_feedback_page(MARKUP, grades[0], store),
    ]:
        assert "<img" not in page
        assert "<script>alert" not in page
        assert MARKUP in strip_tags(page)
        assert "default-src 'none'" in page


def test_name_with_lone_surrogate_is_written(tmp_path):
    grade = create_grade("a\udcff", name="b\udcff")
    assert "b?" in write_and_read_report(tmp_path, [grade])["index.html"]
    assert b"b?" in render_feedback_page("Lab", grade, FakeStore()).encode()


@pytest.mark.parametrize("padding", [b"", b"#" * MAX_HIGHLIGHTED_BYTES], ids=["coloured", "plain"])
@pytest.mark.parametrize(
    "before",
    [
        b"",
        b"\n\n\n",
        b"a = 1\r\n\r\n",
        b"a = 1\r\rb = 2\r",
        b"\x0c\na = 1 \x0c\n",
        "a = '\u2028\u2029\x85\x0b\x1c'\n".encode(),
        b"\xef\xbb\xbf\n",
        b"# coding: latin-1\n# caf\xe9\n",
        b'"""one\n\n# two \\""" \'\n"""\n',
        b"a = 1 + \\\n  2  # it's \\\nb = 'x\\\ny'\n",
    ],
)
def test_line_numbers_match_python_parser(before, padding):
    content = before + b"wrong = 1 < 2\nright = 2\n" + padding
    line = ast.parse(content).body[-2].lineno
    assert get_annotated_lines(render_source_page(content, line)) == {line: "wrong = 1 < 2"}


def test_utf16_source_is_decoded():
    assert get_annotated_lines(render_source_page("x\r\n'café'".encode("utf-16"), 2)) == {2: "'café'"}


def test_coding_declaration_sets_encoding():
    assert get_annotated_lines(render_source_page(b"# coding: latin-1\r'caf\xe9'", 2)) == {2: "'café'"}


@pytest.mark.parametrize(
    "first_line", [b"\xff\xff", b"# coding: made-up", b"# coding: hex", b"# coding: ascii \xc3\xa9"]
)
def test_undecodable_source_is_shown_with_warning(first_line):
    page = render_source_page(first_line + b"\rwrong\r\n", 2)
    assert get_annotated_lines(page) == {2: "wrong"}
    assert "cannot decode" in page


@pytest.mark.parametrize("first_line", [b"def (:", b"'''", b"f'{", b"\x00"])
def test_source_with_syntax_error_is_shown(first_line):
    assert get_annotated_lines(render_source_page(first_line + b"\nwrong", 2)) == {2: "wrong"}


@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from([*"\n\n \t\\'\"#{}<&f1.@:\x0c\u2028", '"""', "'''", "def ", "from ", "match ", "_"])))
def test_highlighting_preserves_text_and_balances_tags_per_line(parts):
    code = "".join(parts)
    lines = highlight_lines(code + "\n")
    assert [strip_tags(line) for line in lines] == code.split("\n")
    assert all(line.count("<span") == line.count("</span>") for line in lines)


def test_multiline_string_is_highlighted_as_string():
    assert highlight_lines("'''\nif\n'''\nif\n")[1::2] == ['<span class="s">if</span>', '<span class="k">if</span>']


def test_overlong_line_is_escaped_without_highlighting():
    lines = highlight_lines(f"if\nif {'<' * MAX_LINE_LENGTH}\nif\n")
    assert lines == ['<span class="k">if</span>', "if " + "&lt;" * MAX_LINE_LENGTH, '<span class="k">if</span>']


@pytest.mark.parametrize("where", [Where("a.py", 0), Where("a.py", 2), Where("absent.py", 1)], ids=str)
def test_unlisted_location_has_no_link(where):
    page = render_feedback_page(
        "Lab", create_grade("a", create_check_score(where=where)), FakeStore({"a.py": b"pass\n"})
    )
    assert str(where) in page
    assert "href" not in page


def test_large_file_is_listed_without_highlighting():
    content = b"1\n" * 500_000
    page = render_source_page(content, 400_000)
    assert get_annotated_lines(page) == {400_000: "1"}
    assert "plain text" in page
    assert len(page) < 1.1 * len(content)


def test_file_limit_prioritizes_annotated_and_top_level_files():
    files = {f"env/{n}.py": b"pass" for n in range(100)}
    files |= {"z/faulty.py": b"pass", "top.py": b"pass", "huge.py": b"#" * MAX_LISTED_BYTES, "data.csv": b"1,2"}
    page = render_feedback_page(
        "Lab", create_grade("a", create_check_score(where=Where("z/faulty.py", 1))), FakeStore(files)
    )
    listed_paths = re.findall(r'class="listing">\s*<h2>(.*?)</h2>', page)
    assert listed_paths[:2] == ["z/faulty.py", "top.py"]
    assert len(listed_paths) <= MAX_LISTED_FILES
    assert f"{103 - len(listed_paths)} Python files not shown" in page


@settings(deadline=None, derandomize=True)
@given(st.lists(st.floats()), st.lists(st.floats()))
def test_curve_coordinates_stay_within_grid(student, solution):
    page = render_feedback_page("Lab", create_grade(), FakeStore(figures=PlotData((Curve("Loss", student, solution),))))
    paths = re.findall(r'class="line \w+" d="(.*?)"', page)
    assert any(paths) == any(map(math.isfinite, student + solution))
    for path in paths:
        assert re.fullmatch(r"(M\d+ \d+h0(L\d+ \d+)*)*", path)
        assert all(int(number) <= GRID_SIZE for number in re.findall(r"\d+", path))


def test_curves_share_axes_and_break_at_non_finite_values():
    result = build_plot(Curve("Loss", [1e308, math.nan, 0], [-1e308] * 5))
    assert result.student.path == "M0 0h0M500 500h0"
    assert result.student.non_finite_count == 1
    assert result.solution.path.endswith("L1000 1000")


def test_long_curve_is_downsampled_and_keeps_last_point():
    path = build_plot(Curve("Loss", list(range(100_001)), [])).student.path
    assert path.count("L") <= MAX_POINTS
    assert path.endswith("L1000 0")


def test_timing_table_handles_undefined_ratios():
    timings = (Timing("loss", 0.5, 0.002), Timing("forward", 2e-5, 0), Timing("train", math.nan, 1))
    table = find_section(
        render_feedback_page("Lab", create_grade(), FakeStore(figures=PlotData(timings=timings))), "timings"
    )
    assert re.findall(r"<td[^>]*>(.*?)</td>", table) == [
        *("loss", "500 ms", "2 ms", "250 \N{MULTIPLICATION SIGN}"),
        *("forward", "20 µs", "0 µs", "\N{EN DASH}"),
        *("train", "\N{EN DASH}", "1 s", "\N{EN DASH}"),
    ]


def test_page_file_names_are_safe_and_unique(tmp_path):
    rolls = ["a", "A", "a.", "a ", "../a", "a/b", "a\\b", "con", "nul.x", "", "é", "e\u0301", "x" * 999, "x" * 998]
    pages = write_and_read_report(tmp_path, [create_grade(roll) for roll in rolls])
    links = re.findall(r'href="(.*?)"', find_section(pages.pop("index.html"), "students"))
    assert sorted(links) == sorted(pages)
    assert len(pages) == len(rolls)
    assert all(re.fullmatch(r"students/[a-z0-9-]{17,60}\.html", name) for name in pages)


def test_only_pages_with_changed_grade_or_revision_are_rendered(tmp_path):
    write_and_read_report(tmp_path / "kept", [create_grade("a"), create_grade("b"), create_grade("c")])
    grades, store = [create_grade("a"), create_grade("b", total=7), create_grade("c")], FakeStore()
    store.changed["c"] = "new"
    updated = write_and_read_report(tmp_path / "kept", grades, store=store)
    assert store.read == ["b", "c"]
    assert updated == write_and_read_report(tmp_path / "fresh", grades, store=store)


def test_changed_title_or_review_invalidates_pages(tmp_path):
    write_and_read_report(tmp_path, [create_grade("a")])
    assert all(
        "Renamed" in page for page in write_and_read_report(tmp_path, [create_grade("a")], title="Renamed").values()
    )
    review = ReviewQueue((), (), (FlagGroup("Look here.", ("a",)),))
    assert "Look here." in write_and_read_report(tmp_path, [create_grade("a")], review, title="Renamed")["index.html"]


def test_changed_template_invalidates_pages(tmp_path, monkeypatch):
    templates = tmp_path / "templates"
    templates.mkdir()
    monkeypatch.setattr(report, "TEMPLATE_DIRECTORY", templates)
    store = FakeStore()
    for stylesheet in ("old", "old", "new"):
        (templates / "style.css").write_text(stylesheet)
        report._hash_renderer_sources.cache_clear()  # as in a new process
        write_and_read_report(tmp_path / "report", [create_grade("a")], store=store)
    assert store.read == ["a", "a"]


def test_unchanged_report_does_not_import_jinja_or_pygments(tmp_path):
    script = """
import pathlib, sys
from grader.reports.html import write_report
from tests.support.factories import FakeClassStore, generate_class
write_report(pathlib.Path(sys.argv[1]), "Lab", *generate_class(3), FakeClassStore())
print(*sorted({"jinja2", "pygments"} & set(sys.modules)))
"""
    command = [sys.executable, "-c", script, tmp_path]
    runs = [subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split() for _ in range(2)]
    assert runs == [["jinja2", "pygments"], []]


def test_removed_student_page_is_deleted(tmp_path):
    write_and_read_report(tmp_path / "kept", [create_grade("a"), create_grade("b")])
    assert write_and_read_report(tmp_path / "kept", [create_grade("a")]) == write_and_read_report(
        tmp_path / "fresh", [create_grade("a")]
    )


def test_deleted_and_truncated_pages_are_regenerated(tmp_path):
    grades = [create_grade("a"), create_grade("b")]
    expected = write_and_read_report(tmp_path, grades)
    deleted_page, truncated_page = (tmp_path / "students").iterdir()
    deleted_page.unlink()
    truncated_page.write_bytes(truncated_page.read_bytes()[:-500])
    (tmp_path / "index.html").write_bytes(b"")
    assert write_and_read_report(tmp_path, grades) == expected


@pytest.mark.parametrize("written_page_count", range(3))
def test_interrupted_run_is_repaired_after_grades_revert(tmp_path, monkeypatch, written_page_count):
    grades = [create_grade("a"), create_grade("b")]
    before = write_and_read_report(tmp_path, grades)
    written_paths = []

    def interrupt(temp_path, page):
        if len(written_paths) == written_page_count:
            raise KeyboardInterrupt
        written_paths.append(page)
        os.replace(temp_path, page)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt)
        write_and_read_report(tmp_path, [replace(grade, total=5) for grade in grades])
    assert write_and_read_report(tmp_path, grades) == before


def test_concurrent_runs_produce_consistent_report(tmp_path):
    classes = [[create_grade(str(n), total=run) for n in range(20 + run)] for run in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda grades: write_report(tmp_path / "shared", "Lab", grades, NO_REVIEW, FakeStore()), classes))
    assert read_pages(tmp_path / "shared") in [write_and_read_report(tmp_path / "alone", grades) for grades in classes]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize(
    ("results_mode", "directory_mode", "page_mode"), [(0o770, 0o770, 0o660), (0o755, 0o700, 0o600)]
)
def test_report_permissions_follow_results_directory(tmp_path, results_mode, directory_mode, page_mode):
    tmp_path.chmod(results_mode)
    umask = os.umask(0o077)
    try:
        with apply_directory_permissions(tmp_path):
            names = write_and_read_report(tmp_path / "report", [create_grade()])
    finally:
        final_umask = os.umask(umask)
    assert final_umask == 0o077
    assert {stat.S_IMODE((tmp_path / "report" / name).stat().st_mode) for name in names} == {page_mode}
    assert {(tmp_path / name).stat().st_mode & 0o777 for name in ("report", "report/students")} == {directory_mode}
