"""Post-import hooks: functions that run once a library's module has been executed."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from grader.runtime.paths import is_student_file

PostImportHook = Callable[[ModuleType], None]


class PostImportFinder:
    """A meta path finder that passes each module named in `hooks` to its hook, before the import returns."""

    def __init__(self, hooks: Mapping[str, PostImportHook]) -> None:
        self._hooks = hooks

    def install(self) -> None:
        """Intercept later imports, and run the hooks of the modules that are already imported."""
        imported_names = [name for name in self._hooks if name in sys.modules]
        sys.meta_path.insert(0, self)
        for name in imported_names:
            self._hooks[name](sys.modules[name])

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._hooks:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later_finders)), None)
        if spec and spec.origin and not is_student_file(spec.origin):  # a submission may have its own `tqdm.py`
            spec.loader = _HookedLoader(spec.loader, self._hooks[name])  # type: ignore[assignment]
        return spec


class _HookedLoader:
    """A proxy for `loader` that calls `hook` after executing the module."""

    def __init__(self, loader: Any, hook: PostImportHook) -> None:
        self._loader = loader
        self._hook = hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(module)
