"""Generated classes for the tests of the reports."""

import math
from collections import defaultdict
from random import Random

from msgspec.structs import replace

from grader.judging.marks import Curve, Timing, Where
from grader.models import Student, Upload
from grader.reasons import ReadError
from grader.scoring.models import CheckScore, FailureGroup, FlagGroup, PlotData, ReviewQueue, StudentGrade

NO_REVIEW = ReviewQueue((), (), ())
MARKUP = "</title></code></pre></script>\"'><img src=x onerror=alert(1)><script>alert(2)</script>&amp;"

TYPES = ("nll", "svm", "ranking")
CHECKS = {
    "forward": (3, "The model gives one score per row"),
    "loss": (10, "The loss has the right value and gradient"),
    "vectorised": (3, "The loss does not loop over samples"),
    "evaluate": (5, "The right value on one batch"),
    "batches": (2, "The right value on several batches"),
    "training": (6, "The model learns"),
    "speed": (3, "At most 20 times the solution's time"),
}
RUBRIC = [("layout", 4, "The archive is packed as asked")] + [
    (f"{check}.{kind}", points, title) for kind in TYPES for check, (points, title) in CHECKS.items()
]
MISTAKES = {  # the checks, the share kept, the message
    "labels": (("loss.svm", "training.svm"), 0, "The hinge loss uses the labels as 0 and 1. Map them to -1 and 1."),
    "loop": (("vectorised.ranking", "speed.ranking"), 0, "The loss loops over pairs in Python."),
    "summed": (("loss.nll",), 0.5, "The loss is summed over the batch. Take the mean."),
    "last-batch": (("batches.nll", "batches.svm"), 0.5, "Only the last batch counts. Keep running totals."),
    "flat": (("forward.nll", "forward.svm"), 0.5, "forward returns a flat tensor, and should return B x 1."),
}
EXAMPLE = "For pred [0.5, -2.0] and label [1, 0]: expected 0.25, got 0.75."

FUNCTION = '''\
def step_{number}(model, loader, rate=0.01):
    """Go through the batches once.

    Returns the mean loss.
    """
    total, seen = 0.0, 0
    for data, label in loader:  # the last batch may be short
        pred = model.forward(data)
        if model.args.model_type == "svm" and len(pred) > 1:
            label = 2 * label - 1
        loss = torch.clamp(1 - label * pred, min=0).mean()
        {name} = loss.item() * len(label)
        total += {name}
        seen += label.shape[0]
    print(f"step {number}: {{total / seen:.3f}}")
    {name}_mean = total / max(seen, 1)
    return {name}_mean


'''


class FakeStore:
    """A fake of the gradebook that records whose files were read."""

    def __init__(self, files=None, figures=None):
        self.held_files = files or {}
        self.held_figures = figures or PlotData()
        self.changed = {}
        self.read = []

    def get_files(self, sheet):
        self.read.append(sheet.student.roll)
        return self.held_files

    def get_plot_data(self, sheet):
        return self.held_figures

    def get_revision_ids(self, sheets):
        return [self.changed.get(sheet.student.roll, "") for sheet in sheets]


class FakeClassStore(FakeStore):
    """Gives each student 200 lines, 40 of them their own, and their own curves."""

    def get_files(self, sheet):
        super().get_files(sheet)
        if not sheet.check_scores:
            return {}
        functions = (FUNCTION.format(number=n, name=f"part_{sheet.student.roll}_{n}") for n in range(10))
        return {"assignment.py": ("import torch\n" + "\n" * 9 + "".join(functions)).encode()}

    def get_plot_data(self, sheet):
        if not sheet.check_scores:
            return PlotData()
        time_constant = Random(sheet.student.roll).uniform(8, 40)
        shapes = {"Loss": (0.9, -0.55), "Validation": (0.5, 0.34)}
        curves = [
            Curve(f"{title} ({kind})", _generate_curve(*shape, time_constant), _generate_curve(*shape, 12))
            for title, shape in shapes.items()
            for kind in TYPES
        ]
        timings = [
            Timing(f"{name} ({kind})", time_constant * 7e-5, 6e-4) for name in ("loss", "evaluate") for kind in TYPES
        ]
        return PlotData(tuple(curves), tuple(timings))


def _generate_curve(start, change, time_constant):
    return [start + change * (1 - math.exp(-epoch / time_constant)) for epoch in range(100)]


def create_check_score(id="loss.svm", status="failed", points=0, max=10, title="The loss is right", **fields):
    return CheckScore(id=id, title=title, status=status, points=points, max_points=max, **fields)


def create_grade(roll="00x0001", *marks, name="", **fields):
    defaults = {
        "student": Student(roll=roll, name=name),
        "status": "graded",
        "total": sum(mark.points for mark in marks),
        "max_points": 100,
    }
    return StudentGrade(check_scores=marks, **defaults | fields)


def generate_class(size):
    """Return `size` grades and their review, with known mistakes, groups, flags and a few missing totals."""
    sheets = [_generate_grade(number) for number in range(1, size + 1)]
    groups, flags = defaultdict(list), defaultdict(list)
    for grade in sheets:
        for flag in grade.flags:
            flags[flag].append(grade.student.roll)
        for unexplained in (mark for mark in grade.check_scores if mark.pending_signature_id is not None):
            groups[unexplained.pending_signature_id].append((grade.student.roll, unexplained))
    return sheets, ReviewQueue(
        tuple(grade for grade in sheets if grade.status == "unreadable"),
        tuple(
            FailureGroup(
                id=str(id), rolls=tuple(dict(members)), check_scores=(members[0][1],), pending_points=10 * len(members)
            )
            for id, members in groups.items()
        ),
        tuple(FlagGroup(text, tuple(rolls)) for text, rolls in flags.items()),
    )


def _generate_grade(number):
    random = Random(number)
    roll = f"00x{number:04}"
    name = f"{random.choice(['Ada', 'Bo', 'Cy', 'Di'])} {random.choice(['Example', 'Madeup', 'Placeholder'])}"
    if number % 29 == 0:
        return create_grade(roll, name=name, status="missing", total=None, message="Nothing was handed in.")
    student = Student(roll=roll, name=name, upload=Upload(filename=f"{roll}_L4.tar.gz", source_path=f"/uploads/{roll}"))
    if number % 47 == 0:
        return create_grade(student=student, status="unreadable", total=None, message="The archive is cut short.")

    marks = {id: create_check_score(id, "passed", points, points, title) for id, points, title in RUBRIC}

    def deduct_points(id, share, **fields):
        marks[id] = replace(
            marks[id], status="partial" if share else "failed", points=marks[id].max_points * share, **fields
        )

    for order, (mistake, (checks, share, message)) in enumerate(MISTAKES.items(), 1):
        where = Where("assignment.py", 2 + 19 * order)
        for id in checks if random.random() < 0.4 / order else ():
            deduct_points(id, share, message=message, example=EXAMPLE, where=where, mistake_id=mistake)
    grouped = number % 7 == 0
    if grouped:
        deduct_points(
            "loss.ranking",
            0,
            message="The loss differs from the solution's.",
            example=EXAMPLE,
            pending_signature_id=number % 3 + 1,
        )
    flags = ("train was changed. The lab's own is used.",) if number % 11 == 0 else ()
    return create_grade(roll, *marks.values(), student=student, flags=flags, pending_points=10 * grouped)


def create_hostile_class():
    """One student with markup in every text that a page shows: the sheets, the review and the store."""
    upload = Upload(filename=MARKUP, source_path=MARKUP, read_error=ReadError("other", (MARKUP,)))
    student = Student(roll=MARKUP, name=MARKUP, email=MARKUP, upload=upload, others=(upload,))
    file = f"{MARKUP}.py"
    texts = dict.fromkeys(("id", "title", "message", "example", "decision", "mistake_id"), MARKUP)
    verdict = create_check_score(**texts, notes=(MARKUP,), where=Where(file, 1), pending_signature_id=1)
    one = create_grade(
        MARKUP, verdict, student=student, message=MARKUP, notes=(MARKUP,), flags=(MARKUP,), pending_points=10
    )
    group = FailureGroup(id=MARKUP, rolls=(MARKUP,), check_scores=(verdict,), pending_points=10)
    store = FakeStore(
        {file: f"# {MARKUP}\n{MARKUP}\n".encode(), "huge.py": f"{MARKUP}\n".encode() * 1000},
        PlotData((Curve(MARKUP, [1, 2], [2, 1]),), (Timing(MARKUP, 1, 1),)),
    )
    return [one], ReviewQueue((one,), (group,), (FlagGroup(MARKUP, (MARKUP,)),)), store
