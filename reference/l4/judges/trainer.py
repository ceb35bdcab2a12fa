"""Judging `training`, from raw predictions on rows whose labels the sandbox never saw."""

from msgspec import Struct
from msgspec.structs import replace

from grader.judging.evidence import Evidence, typed
from grader.judging.verdict import Verdict, failed, passed
from grader.lab.judges.held_out import Trained, guessing, halfway, with_curves
from grader.lab.judges.plans import Earlier

from .formulas import METRICS

DIVERGED = "Training reached NaN, so the last finite epoch was scored. Clamp the probabilities inside the logarithms."
COLLAPSED = "The ranking scores collapsed in training, since the handout's loss has no margin. This costs no marks."
WORK_LIMIT_REACHED = "Training was stopped early to stay within the limit on work, and scored as it stood."
GRADIENTS_DISABLED = (
    "`evaluate` freezes parameters or leaves gradients disabled, so {} after the first epoch. "
    "Use `with torch.no_grad():` in place of `requires_grad = False` or `torch.set_grad_enabled(False)`."
)
PARAMETERS_CHANGED = (
    "`evaluate` modifies the model's parameters, which `train` would then continue from. It should only read them. "
    "They were restored after each call for this check."
)


class _Aborted(Struct):
    aborted_by_evaluate: bool = False


class TrainingObservation(Trained):
    under_safe_loss: tuple[float, ...] = ()


def training(evidence: Evidence) -> Verdict:
    """Judge the held-out score, and add the training curves and notes on the side effects of `evaluate`."""
    if evidence.read(_Aborted).aborted_by_evaluate:
        return failed(GRADIENTS_DISABLED.format("`backward` fails"))
    actual = evidence.read(TrainingObservation)
    solution = typed(evidence.solution, TrainingObservation)
    verdict = _judge_score(evidence, actual, solution)
    notes = list(verdict.notes)
    if actual.score_disabled_gradients:
        notes.append(GRADIENTS_DISABLED.format("those parameters are not trained"))
    if actual.score_changed_parameters:
        notes.append(PARAMETERS_CHANGED)
    return with_curves(replace(verdict, notes=tuple(notes)), actual, solution, evidence.case)


def may_stop_early(earlier: Earlier) -> bool:
    """Return True if `forward` and `loss` earned full marks. A wrong loss can learn at first, and then unlearn."""
    return earlier["forward"].share == 1 and earlier["loss"].share == 1


def has_correct_forward_and_loss(earlier: Earlier) -> bool:
    """Return True if `forward` and `loss` have no mistake that affects training."""
    forward = earlier["forward"]
    return (forward.share == 1 or forward.mistake == "flat-forward") and earlier["loss"].share == 1


def _judge_score(evidence: Evidence, actual: TrainingObservation, solution: TrainingObservation) -> Verdict:
    """Pass if the held-out score of `actual` is at least halfway from chance to that of `solution`."""
    labels = evidence.hidden["labels"]
    case = evidence.case
    forward = evidence.earlier["forward"]
    if len(actual.predictions) != len(labels):
        return failed("The trained model does not give one prediction per row.")
    metric = METRICS[case]
    outputs_logits = "logits" in forward.facts.get("form", [])
    score = metric.hits(actual.predictions, labels, outputs_logits).mean()
    solution_score = metric.hits(solution.predictions, labels).mean()
    threshold = halfway(0.5 if case == "ranking" else guessing(labels), solution_score)

    has_learned = score >= threshold and bool(actual.losses)
    is_model_correct = has_correct_forward_and_loss(evidence.earlier)
    # The handout's loss is the cause of a failure only if the same model learns under a stable loss.
    is_excused = is_model_correct and len(actual.under_safe_loss) == len(labels)
    is_excused = is_excused and metric.hits(actual.under_safe_loss, labels, outputs_logits).mean() >= threshold
    notes: tuple[str, ...] = ()
    if actual.diverged and (has_learned or (is_excused and case == "nll")):
        notes = (DIVERGED,)
    elif not has_learned and is_excused and case == "ranking" and not actual.diverged:
        notes = (COLLAPSED,)
    elif has_learned and len(actual.losses) < actual.epochs and not actual.stopped_early:
        notes = (WORK_LIMIT_REACHED,)
    if has_learned or notes:
        return passed(notes=notes, flags=notes)

    metric_name = "share of pairs ordered" if case == "ranking" else "accuracy"
    cause = "Training reached NaN or infinity" if actual.diverged else "The model learns too little"
    related_checks = [f" See {name}.{case}." for name in ("forward", "loss") if evidence.earlier[name].share < 1]
    example = (
        f"Its {metric_name} on held-out rows is {score:.2f}; {threshold:.2f} is needed, "
        f"and the solution's is {solution_score:.2f}."
    )
    # With a correct forward and loss, the initialisation (such as a dead ReLU) may be the only cause.
    return failed(f"{cause}.{''.join(related_checks)}", example=example, again=is_model_correct)
