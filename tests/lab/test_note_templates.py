"""The wording of the notes on label formats and tie-breaking."""

from pathlib import Path

from grader.judging.evidence import Evidence
from grader.lab.judges.evaluation import same_score
from grader.labspec.lab import read_lab
from grader.protocol.messages import CheckRequest, ExecutionResult
from grader.runner.lab_modules import load_lab_modules

LAB4_DIRECTORY = Path(__file__).parents[2] / "reference/l4"


def create_evidence():
    """Return evidence of a correct score that needs float labels and breaks ties differently from the solution."""
    results = [{"value": 1.0}, {"value": 0.0}]
    expected = {
        "inputs": [[[0.9, 0.1], [1, 0]], [[0.9, 0.1], [0, 1]]],
        "words": [],
        "tries": [{"convention": [], "results": results, "ties": 1.0}],
    }
    actual = {"tries": [{"convention": ["float"], "results": results, "ties": 0.0}]}
    outcome = ExecutionResult(request=CheckRequest("evaluate", "", 1), observation=actual)
    return Evidence("nll", outcome, expected, (), {}, {}, {})


def test_default_notes_do_not_refer_to_starter_or_handout():
    assert same_score(create_evidence()).notes == (
        "`evaluate` breaks ties differently from the solution.",
        "`evaluate` needs labels as floats, not flat integers.",
    )


def test_lab4_notes_use_its_templates():
    with load_lab_modules(read_lab(LAB4_DIRECTORY)) as modules:
        verdict = modules.load_judges()["evaluate"](create_evidence())
    assert verdict.share == 1
    assert verdict.notes == (
        "`evaluate` breaks ties (p = 0.5, s = 0, or equal scores) differently from the handout.",
        "`evaluate` needs labels as floats, but the starter passes flat integers.",
    )
