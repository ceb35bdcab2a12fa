"""Best-first search for edits that make one check pass. Candidates run in the sandbox and are judged outside it."""

import ast
import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, count
from typing import Any, NamedTuple

from msgspec import ValidationError
from msgspec.structs import replace

from grader.file_tree import FileTree, resolve_submitted_path
from grader.judging.baseline import Baseline
from grader.judging.compare import agree
from grader.judging.evidence import typed
from grader.judging.verdict import Verdict
from grader.lab.judges.plans import returns_nothing
from grader.labspec import templating
from grader.labspec.config import Check
from grader.protocol.deserialize import unpack
from grader.protocol.messages import CheckRequest, ExecutionResult, TrialResult
from grader.repair.edits import Edit, SolutionHints, generate_edits
from grader.repair.parsed_source import MAX_HUNKS, ParsedSource, apply_hunks, compute_hunks, is_small_change
from grader.runner.session import GradingSession
from grader.runner.submission import Submission

PASSING_FITNESS = 9.0  # higher than the fitness of any failing code
FAILED_BATCH_PENALTY = 0.06  # the fitness that a state loses with each batch of its edits that fails
NO_GAIN_PENALTY_BATCHES = 10  # failed batches charged to a state that is no fitter than its parent


@dataclass(frozen=True)
class RepairTarget:
    """A failed check of one submission, and the file to repair."""

    session: GradingSession
    baseline: Baseline
    check: Check
    request: CheckRequest
    verdicts: Mapping[str, Verdict]
    files: FileTree
    path: str

    @property
    def can_patch_in_place(self) -> bool:
        """Whether edits can run in the process that has imported the file, instead of one new process each."""
        return self.path == resolve_submitted_path(self.check.file or "", self.files) and not self.check.pytest

    def with_text(self, text: str) -> FileTree:
        """Return the submission's files, with `text` as the source of the target file."""
        return templating.replace_source(self.files, self.path, text)


class CandidateScore(NamedTuple):
    """The result of evaluating one candidate."""

    fitness: float
    crashed: bool = False
    is_new: bool = True  # no earlier candidate had the same output


@dataclass
class SearchState:
    """A node of the search: the source after `depth` edits."""

    code: ParsedSource
    score: CandidateScore
    depth: int
    pending_edits: Iterator[Edit] | None = None
    submission: Submission | None = None
    batch_count: int = 0

    @property
    def priority(self) -> float:
        """The key in the priority queue. The lowest is expanded first."""
        return FAILED_BATCH_PENALTY * (self.batch_count + 2 * self.depth) - self.score.fitness


@dataclass
class RepairSearch:
    """The search for one target. It consumes `budget` as it runs."""

    target: RepairTarget
    hints: SolutionHints
    passing_lines: set[int]  # lines that a passing check runs too
    budget: int  # in candidates, not seconds, so that the result is independent of machine load
    batch_size: int
    _score_cache: dict[bytes, CandidateScore] = field(default_factory=dict)

    def iter_passing_sources(self) -> Iterator[str]:
        """Yield texts of the target file that pass the check and are small changes of the original.

        Runs candidates in the sandbox, until `budget` is consumed or no edit remains.
        """
        original = templating.decode_source(self.target.path, self.target.files[self.target.path])
        root = SearchState(ParsedSource(original), CandidateScore(0), 0)
        tie_breaker = count()
        visited = {original}
        if not root.code.error:
            [root.score] = self._evaluate_batch(root, [Edit(0, 0, "")])
        queue = [(-PASSING_FITNESS, next(tie_breaker), root)]
        while queue and self.budget > 0:
            state = heapq.heappop(queue)[2]
            candidates = self._take_batch(state, visited)
            self.budget -= max(len(candidates), self.batch_size // 4)
            for text, score in zip(candidates.values(), self._evaluate_batch(state, list(candidates)), strict=True):
                gain = score.fitness - state.score.fitness
                if score.fitness == PASSING_FITNESS:
                    yield from (
                        subset
                        for subset in self._iter_passing_subsets(original, text)
                        if is_small_change(original, subset)
                    )
                elif score.is_new and gain >= 0 and state.depth + 1 < MAX_HUNKS and is_small_change(original, text):
                    child = SearchState(
                        ParsedSource(text), score, state.depth + 1, batch_count=0 if gain else NO_GAIN_PENALTY_BATCHES
                    )
                    heapq.heappush(queue, (child.priority, next(tie_breaker), child))
            state.batch_count += 1
            if candidates:
                heapq.heappush(queue, (state.priority, next(tie_breaker), state))

    def _take_batch(self, state: SearchState, visited: set[str]) -> dict[Edit, str]:
        """Return the next batch of edits of `state`, with their resulting texts. Add those texts to `visited`.

        Skip visited texts and, if `state.code` does not parse, texts that still do not.
        """
        if state.pending_edits is None:
            state.pending_edits = iter(generate_edits(state.code, self._compute_line_costs(state), self.hints))
        candidates: dict[Edit, str] = {}
        for edit in state.pending_edits:
            text = edit.apply_to(state.code.text)
            if text not in visited and not (state.code.error and ParsedSource(text).error):
                visited.add(text)
                candidates[edit] = text
                if len(candidates) == self.batch_size:
                    break
        return candidates

    def _compute_line_costs(self, state: SearchState) -> dict[int, float]:
        """Return a cost for each line to edit: lowest for a crash's line, then for lines that no passing check runs.

        Traces the check in the sandbox if `can_patch_in_place`; otherwise all lines cost 0. Empty on a syntax error.
        """
        if state.code.error:
            return {}
        target = self.target
        all_lines = range(1, len(state.code.lines) + 1)
        if not target.can_patch_in_place:
            return dict.fromkeys(all_lines, 0)
        executed_lines, crash_line = trace_executed_lines(
            target.session, self._get_submission(state), target.request, target.path
        )
        crash_line = crash_line if state.score.crashed else 0  # a check may provoke an exception, and expect it
        checked_functions = [
            node
            for node in ast.walk(state.code.tree)
            if isinstance(node, ast.FunctionDef) and node.name == target.check.function
        ]
        function_lines = {line for node in checked_functions for line in range(node.lineno, (node.end_lineno or 0) + 1)}
        executed_costs = {
            line: (1 if line in self.passing_lines else 0)
            + (0 if line in function_lines or not function_lines else 0.7)
            for line in executed_lines
        }
        unexecuted_costs = dict.fromkeys(function_lines, 1 if crash_line else 2.5)
        return unexecuted_costs | executed_costs | ({crash_line: -1} if crash_line in all_lines else {})

    def _get_submission(self, state: SearchState) -> Submission:
        """Return the submission with the source of `state`, creating and caching it on `state` at first use."""
        state.submission = state.submission or Submission(self.target.with_text(state.code.text))
        return state.submission

    def _evaluate_batch(self, state: SearchState, edits: Sequence[Edit]) -> list[CandidateScore]:
        """Return the score of each of `edits` applied to `state`, using one request where possible.

        An edit that terminates the process scores -1. Isolating it, or starting a new process, consumes `budget`.
        """
        target = self.target
        code = state.code
        if not edits or code.error or not target.can_patch_in_place:
            return [self._evaluate_in_new_process(edit.apply_to(code.text)) for edit in edits]
        definitions = []
        for edit in edits:
            start, end = code.find_definition_span(edit.start)
            definitions.append(code.text[start : edit.start] + edit.replacement + code.text[edit.end : end])
        submission = self._get_submission(state)
        [outcome] = submission.observe(
            target.session, [build_trials_request(target.baseline, target.request, definitions)]
        )
        try:
            trials = typed(outcome.observation, list[TrialResult])
        except ValidationError:
            trials = []
        if len(trials) == len(edits):
            return [self._score_trial(trial, outcome) for trial in trials]
        # One of the edits terminated the process. Bisect the batch to isolate it.
        middle = len(edits) // 2
        self.budget -= self.batch_size
        if not middle:
            return [CandidateScore(-1)]
        return [*self._evaluate_batch(state, edits[:middle]), *self._evaluate_batch(state, edits[middle:])]

    def _evaluate_in_new_process(self, text: str) -> CandidateScore:
        """Run the check in a new process with `text` as the target file, and return the score.

        Consumes `budget`, and caps the CPU limit relative to the solution's CPU time.
        """
        self.budget -= self.batch_size // 4
        cpu_limit = min(
            self.target.request.cpu_limit, 1 + 20 * _get_solution_cpu_seconds(self.target.baseline, self.target.request)
        )
        request = replace(self.target.request, cpu_limit=cpu_limit)
        [outcome] = Submission(self.target.with_text(text)).observe(self.target.session, [request])
        error = outcome.error or outcome.forbidden_call
        return self._score_trial(TrialResult(outcome.packed_observation, error.text if error else ""), outcome)

    def _score_trial(self, trial: TrialResult, outcome: ExecutionResult) -> CandidateScore:
        """Return the score of `trial`, cached by its error and serialised observation.

        A cache hit has `is_new` False. If unpacking or judging raises, the fitness is -1.
        """
        key = trial.fault.encode() + trial.packed
        if key in self._score_cache:
            return self._score_cache[key]._replace(is_new=False)
        try:
            self._score_cache[key] = self._score_observation(
                unpack(trial.packed) if trial.packed else None, trial.fault, outcome
            )
        except Exception:  # a judge may fail on an observation that no student's code would give
            self._score_cache[key] = CandidateScore(-1)
        return self._score_cache[key]

    def _score_observation(self, actual: Any, error_text: str, outcome: ExecutionResult) -> CandidateScore:
        """Score the observation `actual`. Fitness is mostly the fraction of its cases that match the solution's.

        It is PASSING_FITNESS if there is no `error_text` and the judge awards the full share.
        """
        baseline = self.target.baseline
        check = self.target.check
        expected = baseline.solution[check.id].observation
        comparison = baseline.comparisons[check.id]
        cases = zip(actual, expected, strict=False) if isinstance(actual, list) and isinstance(expected, list) else ()
        match_fraction = sum(agree(*case, comparison) for case in cases) / len(expected) if cases and expected else 0
        if error_text or (
            cases and match_fraction < 1 and check.name not in baseline.judges and check.id not in baseline.variants
        ):
            return CandidateScore(match_fraction + (0 if error_text else 0.2), bool(error_text))
        trial_outcome = replace(
            outcome,
            observation=actual,
            forbidden_call=None,
            solution_observation=baseline.solution[check.id].observation,
        )
        verdict = baseline.judge(check, trial_outcome, self.target.verdicts)
        if verdict.share == 1:
            return CandidateScore(PASSING_FITNESS)
        has_result = verdict.status != "crashed" and not verdict.blank and not returns_nothing(verdict)
        return CandidateScore(
            match_fraction + (0.2 if has_result else 0) + verdict.share / 2, verdict.status == "crashed"
        )

    def _iter_passing_subsets(self, original: str, text: str) -> Iterator[str]:
        """Yield the text for each proper subset of the hunks from `original` to `text` that passes, then `text`."""
        changes = compute_hunks(original, text)
        if len(changes) <= MAX_HUNKS:
            for subset_size in range(1, len(changes)):
                for subset in combinations(changes, subset_size):
                    candidate = apply_hunks(original, list(subset))
                    if (
                        not ParsedSource(candidate).error
                        and self._evaluate_in_new_process(candidate).fitness == PASSING_FITNESS
                    ):
                        yield candidate
        yield text


def trace_executed_lines(
    session: GradingSession, submission: Submission, request: CheckRequest, path: str
) -> tuple[set[int], int]:
    """Run `request` with tracing, and return the executed lines of `path` and the line that raised (0 if none).

    Return (set(), 0) if the run produces no valid trace.
    """
    [outcome] = submission.observe(
        session, [replace(request, cpu_limit=request.cpu_limit * 5, trace=True, solution_digest="")]
    )
    try:
        lines, crash_line = typed(outcome.observation, tuple[list[int], int])
    except ValidationError:
        return set(), 0
    line_count = templating.decode_source(path, submission.files[path]).count("\n") + 1
    return {line for line in lines if 0 < line <= line_count}, crash_line


def build_trials_request(baseline: Baseline, request: CheckRequest, definitions: Sequence[str]) -> CheckRequest:
    """Return a copy of `request` that runs the check once for each of the edited `definitions`.

    Its CPU limits are derived from the solution's CPU time in `baseline`.
    """
    trial_cpu_limit = 0.02 + 5 * _get_solution_cpu_seconds(baseline, request)
    return replace(
        request,
        cpu_limit=1 + 2 * trial_cpu_limit * len(definitions),
        trials=tuple(definitions),
        trial_cpu_limit=trial_cpu_limit,
        solution_digest="",
    )


def _get_solution_cpu_seconds(baseline: Baseline, request: CheckRequest) -> float:
    return baseline.solution[request.check].cpu_seconds
