"""A fake of Moodle's file interface: it generates a download and a worksheet, and imports grades and feedback.

The importer follows Moodle's rules, and shares no code with the grader's writer.
"""

import bz2
import csv
import io
import lzma
import random
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.archives import build_tar, build_tar_gz, build_zip, compress_gzip

HEADER = [
    *("Identifier", "Full name", "ID number", "Email address", "Status", "Grade", "Maximum grade"),
    *("Grade can be changed", "Last modified (submission)", "Last modified (grade)", "Feedback comments"),
]
ENTRY_NAME_FORMATS = [
    "{name}_{number}_assignsubmission_file_/{file}",
    "{name}_{number}_assignsubmission_file/{file}",
    "{name}_{number}_assignsubmission_file_{file}",
]
NAMES = [
    "Zoë Testerson",
    "Pat O'Sample",
    "测试 学生",
    "=Formula Fake",
    "<b>Bold</b> Dummy",
    '"Quoted" Slash\\',
    ". Mono",
]
STALE_SOURCE = b"raise SystemExit('an earlier attempt')\n"


@dataclass(frozen=True)
class Expected:
    index: int  # as given to `source_for`
    roll: str
    name: str
    form: str
    layout_ok: bool
    status: str  # graded, unreadable or missing
    late_seconds: int


@dataclass(frozen=True)
class Download:
    zip: Path
    worksheet: Path
    maximum: float
    expected: dict[str, Expected]  # by participant number


def _build_upload_formats(roll, code, suffix):
    """Return (is the layout valid, expected status, file factory) for each upload format, by its name."""
    directory = f"{roll}_{suffix}"
    name, path = f"{directory}.tar.gz", f"{directory}/assignment.py"
    correct_files = {path: code}
    ignored_files = {f"{directory}/._assignment.py": b"\0\5", f"{directory}/.DS_Store": b"\0", f"{path}~": STALE_SOURCE}
    ignored_files |= {
        f"{directory}/.ipynb_checkpoints/assignment-checkpoint.py": STALE_SOURCE,
        f"__MACOSX/{path}": b"\0",
    }
    extras = {
        f"{directory}/notes.py": b"X = 1\n",
        f"{directory}/dataset.csv": b"a,b\n",
        f"{directory}/loss.png": b"\x89PNG",
    }
    venv = {f"{directory}/env/pyvenv.cfg": b"", f"{directory}/env/lib/site-packages/x/assignment.py": STALE_SOURCE}

    def make_archive_factory(prefix, archive=name, file="assignment.py"):
        return lambda: {archive: build_tar_gz({f"{prefix}{file}": code})}

    valid_formats = {
        "right": lambda: {name: build_tar_gz(correct_files)},
        "litter": lambda: {name: build_tar_gz(ignored_files | correct_files)},
        "extra files": lambda: {name: build_tar_gz(extras | correct_files)},
        "virtual environment": lambda: {name: build_tar_gz(venv | correct_files)},
        "leading dot": make_archive_factory(f"./{directory}/"),
        "browser copy": make_archive_factory(f"{directory}/", f"{directory} (1).tar.gz"),
        "second upload": lambda: {
            name: build_tar_gz({path: STALE_SOURCE}),
            f"{directory}.tar (1).gz": build_tar_gz(correct_files),
        },
        "plain tar": lambda: {name: build_tar(correct_files)},
        "gzip twice": lambda: {name: compress_gzip(build_tar_gz(correct_files))},
        "report beside": lambda: {name: build_tar_gz(correct_files), "report.pdf": b"%PDF-1.4"},
        "neighbour's roll": make_archive_factory(f"22b0001_{suffix}/", f"22b0001_{suffix}.tar.gz"),
    }
    penalized_formats = {
        "zip": lambda: {f"{directory}.zip": build_zip(correct_files)},
        "zip renamed": lambda: {name: build_zip(correct_files)},
        "tar": lambda: {f"{directory}.tar": build_tar(correct_files)},
        "bzip2": lambda: {name: bz2.compress(build_tar(correct_files))},
        "xz": lambda: {f"{directory}.tar.xz": lzma.compress(build_tar(correct_files), preset=0)},
        "archive in archive": lambda: {f"{directory}.zip": build_zip({name: build_tar_gz(correct_files)})},
        "bare": lambda: {"assignment.py": code},
        "no folder": make_archive_factory(""),
        "extra folder": make_archive_factory(f"home/{directory}/"),
        "misnamed folder": make_archive_factory("lab/"),
        "capital file": make_archive_factory(f"{directory}/", file="Assignment.py"),
        "other file": make_archive_factory(f"{directory}/", file="solution.py"),
        "capital roll": make_archive_factory(f"{directory.upper()}/", f"{directory.upper()}.tar.gz"),
        "placeholder": make_archive_factory(f"ROLL_NUMBER_{suffix}/", f"ROLL_NUMBER_{suffix}.tar.gz"),
        "brackets": make_archive_factory(f"<{roll}>_{suffix}/", f"<{roll}>_{suffix}.tar.gz"),
    }
    unreadable_formats = {
        "printout": lambda: {"assignment.pdf": b"%PDF-1.4"},
        "rar": lambda: {f"{directory}.rar": b"Rar!\x1a\x07\x00" + bytes(40)},
        "truncated": lambda: {name: build_tar_gz(correct_files)[:-30]},
        "two candidates": lambda: {name: build_tar_gz({"a/assignment.py": code, "b/assignment.py": STALE_SOURCE})},
    }
    return {
        **{format_name: (True, "graded", build_files) for format_name, build_files in valid_formats.items()},
        **{format_name: (False, "graded", build_files) for format_name, build_files in penalized_formats.items()},
        **{format_name: (False, "unreadable", build_files) for format_name, build_files in unreadable_formats.items()},
        "nothing": (False, "missing", dict),
    }


def make_download(output_directory, source_for, count=200, seed=0, maximum=20.0, suffix="L4"):
    """Write download.zip and worksheet.csv for `count` students, cycling through the upload formats.

    `source_for(index)` returns the code of each student.
    """
    rng = random.Random(seed)
    entries, rows, expected = {}, [], {}
    for index, number in enumerate(rng.sample(range(1000, 1000 + 20 * count), count)):
        roll = f"22b{index + 1:04}"
        name = f"{NAMES[index % len(NAMES)]} {index}"
        formats = _build_upload_formats(roll, source_for(index), suffix)
        format_name = list(formats)[index % len(formats)]
        layout_ok, status, build_files = formats[format_name]
        scheme = rng.choice(ENTRY_NAME_FORMATS)
        for file, data in build_files().items():
            entries[scheme.format(name=re.sub(r"['\"<>/\\]", "", name), number=number, file=file)] = data
        late_seconds = 7501 if status != "missing" and index % 9 == 4 else 0
        state = "No submission" if status == "missing" else "Submitted for grading"
        state += " - 2 hours 5 mins late - " if late_seconds else " - "
        date = "-" if status == "missing" else "Friday, 1 January 2027, 9:05 PM"
        email = f"student{index}@example.org"
        rows.append([f"Participant {number}", name, roll, email, state, "", f"{maximum:.2f}", "Yes", date, "-", ""])
        expected[str(number)] = Expected(index, roll, name, format_name, layout_ok, status, late_seconds)

    rng.shuffle(rows)
    output_directory.mkdir(parents=True, exist_ok=True)
    download = Download(output_directory / "download.zip", output_directory / "worksheet.csv", maximum, expected)
    download.zip.write_bytes(build_zip(dict(sorted(entries.items()))))
    with download.worksheet.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([HEADER, *rows])
    return download


class ImportRejectedError(Exception):
    """Moodle refuses the whole file."""


@dataclass
class ImportedFeedback:
    grade: float | None = None
    comment: str | None = None  # None if untouched; "" if erased
    pages: list[str] = field(default_factory=list)

    @property
    def page(self):
        [page] = self.pages
        return page


def import_results(worksheet, feedback_zip, participants, maximum):
    """Return each participant's state after importing the bytes `worksheet` and `feedback_zip`, which may be None."""
    site = {participant: ImportedFeedback() for participant in participants}
    header, *rows = parse_php_csv(worksheet.decode("utf-8-sig"))
    if not {"Identifier", "Grade", "Last modified (grade)"} <= set(header):
        raise ImportRejectedError("a column is missing")
    if any(len(row) != len(header) for row in rows):
        raise ImportRejectedError("a row has another number of cells")
    for row in rows:
        cells = dict(zip(header, row, strict=True))
        student = site.get(cells["Identifier"].removeprefix("Participant "))
        if student is None:
            continue
        if cells["Grade"]:
            number = re.match(r"-?\d+(\.\d+)?", cells["Grade"])
            grade = float(number[0]) if number else 0.0
            if not 0 <= grade <= maximum:
                continue
            student.grade = grade
        if (comment := cells.get("Feedback comments")) is not None:
            student.comment = f"'{comment}" if comment.startswith(("-", "+", "=", "@")) else comment
    if feedback_zip is not None:
        with zipfile.ZipFile(io.BytesIO(feedback_zip)) as archive:
            for entry in archive.infolist():
                pieces = entry.filename.split("_", 4)
                if len(pieces) == 5 and pieces[1] in site and pieces[2:4] == ["assignsubmission", "file"]:
                    site[pieces[1]].pages.append(archive.read(entry).decode())
    return site


def parse_php_csv(text):
    """Parse `text` like PHP's `fgetcsv`: within quotes, a backslash escapes the next character, even a quote."""
    cell = re.compile(r'(?:"((?:\\.|""|[^"\\])*)")?([^,\r\n]*)(,|\r?\n|\Z)', re.DOTALL)
    rows, row, position = [], [], 0
    while position < len(text) or row:
        match = cell.match(text, position)
        row.append((match[1] or "").replace('""', '"') + match[2])
        position = match.end()
        if match[3] != ",":
            rows.append(row)
            row = []
    return rows
