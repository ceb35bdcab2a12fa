"""Observes the solution under rounding noise or with other random numbers, to measure how stable an observation is."""

import ast
import builtins
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import FrameType
from typing import Any

from grader.protocol.lazy_numpy import np
from grader.protocol.messages import Perturbation
from grader.protocol.serialize import INPUT_KEY, is_instance
from grader.runtime.paths import is_student_file
from grader.worker import rounding_noise
from grader.worker.rounding_noise import RoundingNoise

RESULT_HOOK = "<arithmetic result>"  # no source code can contain this name


def observe_perturbed(observe: Callable[[], Any], perturbation: Perturbation) -> dict[str, Any]:
    """Call `observe` under `perturbation`, and return the fields of `runner.stability.PerturbedObservation`."""
    noise = RoundingNoise(perturbation.relative_noise, perturbation.salt)
    monitor = _CallMonitor(noise, _RandomShifter() if perturbation.shifts_random_state else None)
    with ExitStack() as cleanup:
        if perturbation.relative_noise:
            vars(builtins)[RESULT_HOOK] = noise.perturb_numpy_result
            cleanup.callback(vars(builtins).update, {RESULT_HOOK: _return_unchanged})
            if "torch" in sys.modules:
                cleanup.enter_context(rounding_noise.create_torch_mode(noise))
        sys.setprofile(monitor.handle_event)
        cleanup.callback(sys.setprofile, None)
        observation = observe()
        if isinstance(observation, Iterator):
            observation = list(observation)
    exchanged_containers = monitor.arguments | monitor.results
    has_own_input = any(id(case) in exchanged_containers for case in _find_cases_with_input(observation))
    return {
        "observation": observation,
        "describes_input": not has_own_input,
        "passes_sets": any(isinstance(container, set | frozenset) for container in monitor.arguments.values()),
        "noise_cost": noise.cost,
    }


def instrument_arithmetic(tree: ast.AST) -> ast.AST:
    """Rewrite `tree` in place to pass the result of each binary operator except `|` through RESULT_HOOK.

    NumPy has no hook of its own. If RESULT_HOOK is not in `builtins` yet, it is set to the identity function.
    """
    vars(builtins).setdefault(RESULT_HOOK, _return_unchanged)
    _ArithmeticInstrumenter().visit(tree)
    return ast.fix_missing_locations(tree)


class _ArithmeticInstrumenter(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.BitOr):  # it may be a type annotation
            return node
        return ast.copy_location(ast.Call(ast.Name(RESULT_HOOK, ast.Load()), [node], []), node)

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # a pattern may contain no call


class _RandomShifter:
    """Makes the solution draw other random numbers, while the check's own draws stay as they were."""

    def __init__(self) -> None:
        self._states_before_shift = self._states_after_shift = _get_random_states()
        self._states_after_solution: object = None
        self._is_shifted = False

    def enter_solution(self) -> None:
        """Advance the global generators by one draw, unless their states are as the solution last left them."""
        self._states_before_shift = _get_random_states()
        self._is_shifted = self._states_before_shift != self._states_after_solution
        if self._is_shifted:
            _advance_generators()
            self._states_after_shift = _get_random_states()

    def leave_solution(self) -> None:
        """Undo the shift if the solution drew no random number. Otherwise record the states that it left."""
        if self._is_shifted and _get_random_states() == self._states_after_shift:  # the solution drew nothing
            _set_random_states(self._states_before_shift)
        else:
            self._states_after_solution = _get_random_states()


class _CallMonitor:
    """A profile function that acts when the check calls the solution, and when that call returns."""

    def __init__(self, noise: RoundingNoise, shifter: _RandomShifter | None) -> None:
        self.arguments: dict[int, Any] = {}  # the containers that the solution received, by id
        self.results: dict[int, Any] = {}  # and those that it returned
        self._noise = noise
        self._shifter = shifter
        self._outermost_frame: FrameType | None = None
        self._restore_functions: list[Callable[[], None]] = []

    def handle_event(self, frame: FrameType, event: str, result: Any) -> None:
        """Record and perturb the arguments of the outermost solution call in place, and shift the random state.

        When that call returns, record the containers in `result`, remove the noise, and undo an unused shift.
        """
        if event == "call" and self._outermost_frame is None and is_student_file(frame.f_code.co_filename):
            self._outermost_frame = frame
            arguments = _find_containers(tuple(frame.f_locals.values()))
            self.arguments |= arguments
            self._restore_functions = list(map(self._noise.perturb_argument, arguments.values()))
            if self._shifter:
                self._shifter.enter_solution()
        elif event == "return" and frame is self._outermost_frame:
            self._outermost_frame = None
            self.results |= _find_containers(result)
            for restore in reversed(self._restore_functions):
                restore()
            if self._shifter:
                self._shifter.leave_solution()


def _find_containers(value: Any) -> dict[int, Any]:
    """Return the arrays, tensors and built-in containers that are in `value`, by id."""
    containers: dict[int, Any] = {}
    pending = [value]
    while pending:
        item = pending.pop()
        is_array = is_instance(item, "numpy", "ndarray") or is_instance(item, "torch", "Tensor")
        if (is_array or isinstance(item, dict | list | tuple | set | frozenset)) and id(item) not in containers:
            containers[id(item)] = item
            pending += _list_items(item)
    return containers


def _list_items(value: Any) -> list[Any]:
    """Return the values of a dict, the items of a list or tuple, or [] for any other `value`, including a set."""
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


def _find_cases_with_input(value: Any) -> Iterator[dict[Any, Any]]:
    """Yield the outermost dictionaries nested in `value` that have the key INPUT_KEY."""
    if isinstance(value, dict) and INPUT_KEY in value:
        yield value
        return
    for item in _list_items(value):
        yield from _find_cases_with_input(item)


def _return_unchanged(value: Any) -> Any:
    return value


def _advance_generators() -> None:
    """Draw and discard one number from the global generator of `random`, and of NumPy and torch if loaded."""
    random.random()
    if "numpy" in sys.modules:
        np.random.random()
    if torch := sys.modules.get("torch"):
        torch.rand(1)


def _get_random_states() -> dict[str, Any]:
    """Return the states of the global generators that are loaded, in a form that `==` can compare."""
    states: dict[str, Any] = {"random": random.getstate()}
    if "numpy" in sys.modules:
        algorithm, key, *position = np.random.get_state()
        states["numpy"] = algorithm, np.asarray(key).tolist(), *position
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy().tobytes()
    return states


def _set_random_states(states: dict[str, Any]) -> None:
    random.setstate(states["random"])
    if "numpy" in states:
        np.random.set_state(states["numpy"])
    if "torch" in states:
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.frombuffer(bytearray(states["torch"]), dtype=torch.uint8))
