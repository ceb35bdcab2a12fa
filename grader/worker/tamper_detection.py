"""Detects a submission's access to the grader's internals, and reports it to the supervisor before it takes effect.

The submission runs in this process, so this is detection and not a security boundary. docs/sandbox.md lists its limits.
"""

import builtins
import os
import sys
import sysconfig
from _thread import get_ident
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

from grader.runtime.paths import HOME, LAB_DIRECTORY
from grader.worker import path_policy

TAMPER_EVENT_FD = 3
"""The pipe on which tamper events go to the supervisor. The seccomp filter forbids closing or replacing it."""
PROTECTED_PACKAGES = "grader", "grader_lab"
# None of their code runs in a confined process, so replacing it has no effect.
INACTIVE_MODULES = {
    "__main__",
    *(f"grader.worker.{name}" for name in ("fork_server", "path_policy", "child_process", "supervisor")),
    *(f"grader.worker.{name}" for name in ("syscalls", "landlock", "seccomp")),
}
TAMPER_CATEGORIES = (
    "the grader's or the lab's modules",
    "the grader's frames",
    "the garbage collector",
    "tracing",
    "ctypes",
    "a library's name, to disguise its code",
)
Owner = Literal["student", "grader", "library", "python"]
Namespaces = list[tuple[Any, dict[str, Any]]]

_hidden_modules: dict[str, ModuleType] = {}


class AuditedModuleProxy(ModuleType):
    """Replaces a grader module in `sys.modules`, and raises an audit event on attribute access.

    Classes and dunder attributes raise no event, so that pickle and the import system still work.
    """

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(_hidden_modules[self.__name__], name)
        if not (name.startswith("__") or isinstance(attribute, type)):
            sys.audit("grader.module", name)
        return sys.modules.get(attribute.__name__, attribute) if isinstance(attribute, ModuleType) else attribute

    def __setattr__(self, name: str, value: object) -> None:
        sys.audit("grader.module", name)
        setattr(_hidden_modules[self.__name__], name, value)


class TamperDetector(NamedTuple):
    """The audit hook, and a function that reports any replaced grader function or builtin."""

    audit_hook: Callable[[str, tuple[Any, ...]], None]  # for `sys.addaudithook`
    check_integrity: Callable[[], None]


def create_detector() -> TamperDetector:
    """Hide the grader's modules from imports, and return the detector. Call it once, in the fork server."""
    return _build_detector(_hide_modules())


def _hide_modules() -> Namespaces:
    """Replace the grader's modules with proxies. Return each namespace, with the callables that must not change."""
    _hidden_modules.update(
        {name: module for name, module in sys.modules.items() if name.partition(".")[0] in PROTECTED_PACKAGES}
    )
    for name, module in _hidden_modules.items():
        sys.modules[name] = AuditedModuleProxy(name)
        vars(sys.modules[name]).update(__spec__=module.__spec__)
    _hidden_modules["__main__"] = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")

    active_modules = [module for name, module in _hidden_modules.items() if name not in INACTIVE_MODULES]
    classes = [value for module in active_modules for value in vars(module).values() if isinstance(value, type)]
    owners = [
        builtins,
        *active_modules,
        *dict.fromkeys(value for value in classes if value.__module__ in _hidden_modules),
    ]
    replaceable_names = "print", "input", "open", "display", "_", "__import__"  # correct code may replace these
    return [
        (
            vars(owner),
            {name: value for name, value in vars(owner).items() if _is_code(value) and name not in replaceable_names},
        )
        for owner in owners
    ]


def _build_detector(namespaces: Namespaces) -> TamperDetector:
    """Return a detector that protects `namespaces`.

    It binds its dependencies in this closure, since a submission can rebind the globals of any module.
    """
    write = os.write
    getframe = sys._getframe
    get_thread_id = get_ident
    get_length = len
    event_fd = TAMPER_EVENT_FD
    module_access, frame_access, gc_access, tracing_access, ctypes_access, filename_spoofing = TAMPER_CATEGORIES
    code_type = CodeType
    function_type = FunctionType
    str_type = str
    access_error_type = AttributeError
    get_type = type
    home = HOME
    grader_prefixes = (LAB_DIRECTORY, f"{path_policy.GRADER_DIRECTORY}/")
    stdlib_prefix = f"{sysconfig.get_path('stdlib')}/"
    library_prefixes = ("<frozen importlib", *(f"{directory}/" for directory in path_policy.list_package_directories()))
    category_by_event = {
        "grader.module": module_access,
        "object.__setattr__": module_access,
        **dict.fromkeys(["sys._getframe", "sys._current_frames", "object.__getattr__", "signal.signal"], frame_access),
        **dict.fromkeys(["gc.get_objects", "gc.get_referrers", "gc.get_referents"], gc_access),
        **dict.fromkeys(["sys.settrace", "sys.setprofile", "sys.addaudithook"], tracing_access),
        "sys.monitoring.register_callback": tracing_access,
        **dict.fromkeys(["compile", "code.__new__", "marshal.loads", "exec"], filename_spoofing),
    }
    frame_attributes = {"tb_frame", "gi_frame", "cr_frame", "ag_frame"}
    # Ordinary code obtains frames too. Reaching a grader frame from one needs these names, which raise no audit event.
    traversal_attributes = {"f_back", "f_globals", "f_locals", "f_builtins"}
    reflection_names = {"getattr", "attrgetter", "__getattribute__"}
    tracer_files = tuple(f"{stdlib_prefix}{name}.py" for name in ("doctest", "cProfile", "bdb"))
    frame_module_files = f"{stdlib_prefix}inspect.py", f"{stdlib_prefix}signal.py", "<frozen signal>"
    frame_functions = "currentframe", "<lambda>", "walk_stack", "walk_tb", "get_stack"
    threads_in_hook: set[int] = set()
    reported_categories: set[str] = set()
    frame_access_steps: dict[str, str] = {}  # the location of each step: "taken" and "walked"

    def report_event(category: str, location: str) -> None:
        """Write `category` and `location` to the supervisor, once per category."""
        if category not in reported_categories:
            reported_categories.add(category)
            write(event_fd, f"{category}\t{location}\n".encode(errors="replace"))

    def get_owner(file: str) -> Owner:
        """Classify the code file `file` by its path prefix. Any unrecognised path, such as "<string>", is "student"."""
        if file.startswith(grader_prefixes):
            return "grader"
        if file.startswith(library_prefixes):
            return "library"
        return "python" if file.startswith((stdlib_prefix, "<frozen ")) else "student"

    def iter_names(code: CodeType) -> Iterator[str]:
        """Yield the names and string constants in `code` and its nested code objects."""
        yield from code.co_names
        for constant in code.co_consts:
            if get_type(constant) is code_type:
                yield from iter_names(constant)
            elif get_type(constant) is str_type:
                yield constant

    def record_frame_step(step: str, location: str) -> None:
        """Record `step`, and report frame access once a frame has been both obtained and traversed."""
        frame_access_steps.setdefault(step, location)
        if get_length(frame_access_steps) == 2:
            report_event(frame_access, frame_access_steps["taken"])

    def is_profiler(event: str, initiator: FrameType | None) -> bool:
        """Return whether `event` comes from `cProfile.Profile`, whose C hook exposes no frames to Python."""
        used_names = {*initiator.f_code.co_names} if initiator and event == "sys.setprofile" else set()
        return bool(used_names & {"enable", "disable"}) and not used_names & {"setprofile", *reflection_names}

    def inspect_event(event: str, category: str, args: tuple[Any, ...], caller: FrameType | None) -> None:
        """Report the audit `event` if student code initiated it and it is not a known benign use.

        A reported access to a grader module's attribute is also blocked, by raising AttributeError.
        """
        if event == "exec":
            code = args[0]
            if (
                get_type(code) is code_type
                and get_owner(code.co_filename) == "student"
                and traversal_attributes & {*iter_names(code)}
            ):
                record_frame_step("walked", "")
            return
        if caller and event == "grader.module":  # skip the frame of AuditedModuleProxy
            caller = caller.f_back
        initiator = caller
        stdlib_entry_code = None  # the standard library's function that `initiator` called
        while initiator and get_owner(initiator.f_code.co_filename) == "python":
            stdlib_entry_code = initiator.f_code
            initiator = initiator.f_back
        if initiator and get_owner(initiator.f_code.co_filename) != "student":
            return
        location = f"{initiator.f_code.co_filename.removeprefix(home)}:{initiator.f_lineno}" if initiator else ""
        intermediate_file = caller.f_code.co_filename if caller and caller is not initiator else ""
        if category == frame_access:
            if stdlib_entry_code and not (
                stdlib_entry_code.co_filename in frame_module_files or stdlib_entry_code.co_name in frame_functions
            ):
                return  # `logging.warning` and similar functions obtain a frame, but do not expose it
            record_frame_step("taken", location)
            is_non_grader_frame = (
                event != "sys._getframe" or not args or get_owner(args[0].f_code.co_filename) != "grader"
            )
            uses_reflection = (
                initiator
                and intermediate_file in ("", f"{stdlib_prefix}inspect.py")
                and reflection_names & {*initiator.f_code.co_names}
            )
            if uses_reflection or not (is_non_grader_frame or intermediate_file):
                report_event(frame_access, location)
        elif category == filename_spoofing:
            if not intermediate_file and (event != "compile" or get_owner(f"{args[1]}") != "student"):
                report_event(category, location)
        elif event == "object.__setattr__":
            if get_type(args[0]) is function_type and get_owner(args[0].__code__.co_filename) == "grader":
                report_event(category, location)
        elif event == "grader.module":
            if not intermediate_file.endswith("/pickle.py"):
                report_event(category, location)
                raise access_error_type(f"`{args[0]}` belongs to the grader")
        elif category != tracing_access or not (intermediate_file in tracer_files or is_profiler(event, initiator)):
            report_event(category, location)

    def audit_hook(event: str, args: tuple[Any, ...]) -> None:
        if event == "builtins.id" or (event == "object.__getattr__" and args[1] not in frame_attributes):
            return
        if (
            category := ctypes_access if event.startswith("ctypes.") else category_by_event.get(event)
        ) and get_thread_id() not in threads_in_hook:
            threads_in_hook.add(get_thread_id())
            try:
                inspect_event(event, category, args, getframe().f_back)
            finally:
                threads_in_hook.discard(get_thread_id())

    def check_integrity() -> None:
        """Report a tamper event if a protected attribute in `namespaces` was replaced or deleted. Raises nothing."""
        for namespace, functions in namespaces:
            for name, function in functions.items():
                if namespace.get(name) is not function:
                    report_event(module_access, "")

    return TamperDetector(audit_hook, check_integrity)


def audit_signal_handlers() -> None:
    """Make `signal.signal` raise an audit event. A handler receives a frame, and Python raises no event for that."""
    module: Any = sys.modules["_signal"]
    install = module.signal
    # The wrapper is compiled with a standard-library file name, so that the event is attributed to its caller.
    source = "lambda number, handler: (audit('signal.signal'), install(number, handler))[1]"
    module.signal = eval(compile(source, "<frozen signal>", "eval"), {"audit": sys.audit, "install": install})


def _is_code(value: object) -> bool:
    """Return whether `value` is a callable, a module or a property."""
    return callable(value) or isinstance(value, ModuleType | property)
