"""Measures how the solution's observations change with rounding, random numbers and the hash seed."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from grader.errors import InputError
from grader.judging.baseline import Baseline
from grader.judging.compare import ComparisonOptions, find_difference
from grader.judging.tolerance import RTOL, measure_rounding_errors
from grader.labspec import templating
from grader.labspec.config import Check
from grader.labspec.lab import Lab
from grader.protocol.messages import CheckRequest, ExecutionResult, Perturbation
from grader.pysource.parsing import parse_tree
from grader.runner.session import GradingSession
from grader.runner.submission import Submission

FLOAT32_NOISE = 2e-7
CPU_LIMIT_MULTIPLIER = 5  # a profile function slows the check
SAMPLE_COUNT = 6
REDUCED_SAMPLE_COUNT = 2
MAX_NOISE_COST = 5000
MAX_SAMPLED_BYTES = 8 << 20
"""A check past either limit, such as one that trains, gets REDUCED_SAMPLE_COUNT samples."""
OTHER_HASH_SEED = 1

RANDOM_ADVICE = "Give the code its random numbers or weights, draw inputs from `probe.rng`, or write a judge."
HASH_ADVICE = "It depends on the order of a set, or on `hash`. Sort the result in the check, or return it as a set."


class PerturbedObservation(Struct, frozen=True):
    observation: Any
    describes_input: bool  # the outermost `input` key is the check's own, and no part of the solution's result
    passes_sets: bool  # the check gives the solution a set
    noise_cost: int  # `RoundingNoise.cost`
    byte_count: int


def probe_randomness(
    session: GradingSession, solution: Submission, checks: Sequence[Check]
) -> dict[str, ComparisonOptions]:
    """Run `checks` on the solution with other random numbers and hashes, and return how to compare each, by id.

    Raises InputError if an observation changes.
    """
    requests = [session.build_request(check, {}) for check in checks]
    expected = [outcome.observation for outcome in solution.observe(session, requests)]
    shifted = _observe_perturbed(session, solution, requests, Perturbation(shifts_random_state=True))
    runs = [(shifted, RANDOM_ADVICE)]
    if _uses_hashes(session.lab) or any(result and result.passes_sets for result in shifted):
        rehashed = Perturbation(hash_seed=OTHER_HASH_SEED)  # it needs a worker of its own, which is slow to start
        runs.append((_observe_perturbed(session, solution, requests, rehashed), HASH_ADVICE))
    comparisons = {
        check.id: ComparisonOptions(check.rtol, check.atol, result is None or result.describes_input)
        for check, result in zip(checks, shifted, strict=True)
    }
    problems: dict[str, str] = {}
    for results, advice in runs:
        for check, observation, result in zip(checks, expected, results, strict=True):
            if result and (change := find_difference(result.observation, observation, comparisons[check.id])):
                problem = f"`{check.id}`: The observation is random, so correct code could fail. {change} {advice}"
                problems.setdefault(check.id, problem)
    if problems:
        raise InputError(f"{session.lab.directory}: " + "\n".join(problems.values()))
    return comparisons


def sample_rounding(
    session: GradingSession, solution: Submission, request: CheckRequest, rtol: float | None
) -> list[Any]:
    """Return observations of `request` on the solution under rounding noise. There are none if it uses no floats."""
    relative_noise = min(FLOAT32_NOISE, (RTOL if rtol is None else rtol) / 1000)
    samples = []
    for salt in range(SAMPLE_COUNT if relative_noise else 0):
        [result] = _observe_perturbed(session, solution, [request], Perturbation(relative_noise, salt))
        if result is None or not result.noise_cost:
            break
        samples.append(result.observation)
        is_expensive = result.noise_cost > MAX_NOISE_COST or result.byte_count > MAX_SAMPLED_BYTES
        if is_expensive and len(samples) == REDUCED_SAMPLE_COUNT:
            break
    return samples


def find_ill_conditioned_checks(baseline: Baseline, checks: Sequence[Check]) -> Iterator[str]:
    """Yield a message for each check without a judge in which rounding noise exceeds the tolerance."""
    for check in checks:
        if check.name in baseline.judges:
            continue
        expected = baseline.solution[check.id].observation
        samples = baseline.samples[check.id]
        comparison = replace(baseline.comparisons[check.id], errors=measure_rounding_errors(expected, samples))
        changes = (find_difference(_copy_booleans(sample, expected), expected, comparison) for sample in samples)
        if change := next(filter(None, changes), None):
            yield (
                f"`{check.id}`: The observation is ill-conditioned: a rounding error changes it. {change} Choose "
                "other inputs, compute the solution more exactly, or set `rtol` or `atol`."
            )


def _copy_booleans(sample: Any, expected: Any) -> Any:
    """Return `sample` with the single booleans of `expected`. A check may test for exact equality, as with a copy."""
    if type(sample) is not type(expected):
        return sample
    if isinstance(sample, dict):
        return {key: _copy_booleans(item, expected.get(key)) for key, item in sample.items()}
    if isinstance(sample, list | tuple) and len(sample) == len(expected):
        return type(sample)(map(_copy_booleans, sample, expected))
    return expected if isinstance(sample, bool) else sample


def _observe_perturbed(
    session: GradingSession, solution: Submission, requests: Sequence[CheckRequest], perturbation: Perturbation
) -> list[PerturbedObservation | None]:
    """Run `requests` on `solution` under `perturbation`, with CPU limits multiplied by CPU_LIMIT_MULTIPLIER.

    Return a result for each, or None where the check fails.
    """
    perturbed = [
        replace(
            request, cpu_limit=CPU_LIMIT_MULTIPLIER * request.cpu_limit, solution_digest="", perturbation=perturbation
        )
        for request in requests
    ]
    outcomes = solution.observe(session, perturbed)
    return [None if outcome.error else _read_observation(outcome) for outcome in outcomes]


def _read_observation(outcome: ExecutionResult) -> PerturbedObservation:
    return PerturbedObservation(**outcome.observation, byte_count=len(outcome.packed_observation))


def _uses_hashes(lab: Lab) -> bool:
    """Return whether the solution's source has a set, `hash`, or a binary operation on `keys()` or `items()`."""
    for text in templating.decode_sources(lab.solution).values():
        for node in ast.walk(parse_tree(text)):
            match node:
                case ast.Set() | ast.SetComp() | ast.Name("set" | "frozenset" | "hash"):
                    return True
                case ast.BinOp(left=ast.Call(ast.Attribute(attr="keys" | "items"))):
                    return True
    return False
