"""Judging "End-to-End working". A program that does not work halves each `training` check."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from grader.judging.evidence import Evidence
from grader.judging.marks import Where
from grader.judging.verdict import Verdict, status_of
from grader.protocol.messages import ErrorInfo

from . import trainer

FAILED_PROGRAM_SHARE = 0.5
MESSAGE_PREFIX = "The model trains in the grader's loop, but the program as handed in"
LABEL_LEAK = f"{MESSAGE_PREFIX} has the label among its features. Drop the `Output` column from them."
NOT_LEARNED = (
    f"{MESSAGE_PREFIX} learns nothing. Check that features and labels stay paired, and that `train` takes steps."
)
NOT_TRAINED = f"{MESSAGE_PREFIX} builds a model and never trains it."
FLAGS = {
    "no_program": "There is no `__main__` block that trains a model, so the program was not run end to end.",
    "not_runnable": "The program needs a file, an argument or a library that was not handed in, so it was not marked.",
    "unfinished": "The program did not finish within its time, so it was not marked end to end.",
}
PRIVATE_PATH = "The program reads its data from a path of its own. It was given the lab's data set there."


class ProgramOutcome(Struct):
    outcome: Literal[
        "learned", "fault_in_model", "no_program", "not_runnable", "unfinished", "crashed", "not_learned", "label_leak"
    ]
    fault: ErrorInfo | None = None
    scores: tuple[float, float] = 0, 0  # of the program's model, and of one that the lab's loop trained
    is_trained: bool = True
    served_paths: list[str] = []


class _Observation(Struct):
    program: ProgramOutcome


def training(evidence: Evidence) -> Verdict:
    """Judge training in the lab's loop, then reduce or flag a full score according to the program's outcome."""
    verdict = trainer.training(evidence)
    if verdict.share < 1:
        return verdict
    program = evidence.read(_Observation).program
    if message := _describe_failure(program):
        fault = program.fault
        return replace(
            verdict,
            status=status_of(FAILED_PROGRAM_SHARE),
            share=FAILED_PROGRAM_SHARE,
            message=message,
            example=_describe_scores(program),
            where=Where(fault.file, fault.line) if fault and fault.file else None,
            traceback=fault.traceback if fault else "",
        )
    flags = [FLAGS[program.outcome]] if program.outcome in FLAGS else [PRIVATE_PATH] * bool(program.served_paths)
    notes = [f"The program stopped here, which costs nothing: {program.fault.text[:300]}"] if program.fault else []
    return replace(verdict, flags=(*verdict.flags, *flags), notes=(*verdict.notes, *notes))


def _describe_failure(program: ProgramOutcome) -> str:
    if program.outcome == "crashed":
        return f"{MESSAGE_PREFIX} crashes. {program.fault.text if program.fault else ''}"
    if program.outcome == "not_learned":
        return NOT_LEARNED if program.is_trained else NOT_TRAINED
    return LABEL_LEAK if program.outcome == "label_leak" else ""


def _describe_scores(program: ProgramOutcome) -> str:
    if program.outcome != "not_learned" or not program.is_trained:
        return ""
    program_score, control_score = program.scores
    return (
        f"At best its model orders {program_score:.2f} of the pairs of unseen rows; "
        f"in the grader's loop, {control_score:.2f}."
    )
