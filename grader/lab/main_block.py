"""The student's `__main__` block: the settings that it makes, and a run of the whole program."""

import copy
from types import SimpleNamespace
from typing import Any

import torch

from grader.runtime.main_block import SETTINGS_ATTRIBUTE
from grader.runtime.program import ProgramRun as ProgramRun
from grader.runtime.program import run_program as run_program


def main_args(student: Any, **settings: Any) -> SimpleNamespace:
    """Return `settings`, with whatever else the student's `__main__` block put in its `args`.

    It also becomes their global `args`, and `device` becomes the CPU if they have none. It is of a standard type, so
    that it can be copied, pickled and given to `vars`.
    """
    args = SimpleNamespace(**_merge_own_settings(vars(student).get(SETTINGS_ATTRIBUTE, []), settings) | settings)
    # A global `args` that lacks the first setting is something else of the student's, and stays.
    if not settings or hasattr(vars(student).get("args", args), next(iter(settings))):
        student.args = args
    vars(student).setdefault("device", torch.device("cpu"))
    return args


def _merge_own_settings(snapshots: list[dict[str, Any]], settings: dict[str, Any]) -> dict[str, Any]:
    """Merge `snapshots`. Those that have the first of `settings` win, and among them those with its value."""
    key, value = next(iter(settings.items()), ("", None))
    ranked = sorted(snapshots, key=lambda snapshot: (key in snapshot, str(snapshot.get(key)) == str(value)))
    merged = {name: item for snapshot in ranked for name, item in snapshot.items() if isinstance(name, str)}
    return {name: copy.copy(item) if type(item) in (list, dict, set) else item for name, item in merged.items()}
