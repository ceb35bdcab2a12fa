"""The messages that cross the sandbox boundary, and their framing.

grader -> supervisor
    WorkerConfig, then the contents of its `shared_files`. The response is WorkerReady.
    For each submission: its files, then lists of CheckRequests, then an empty list. The response to each
    CheckRequest is a RawExecutionResult.
supervisor -> sandboxed process
    A nonce and a CheckRequest. The response is the nonce and a CheckResponse, which the supervisor relays undecoded.
    Before that, a check may send ScriptRequests. The response to each is a CheckRequest that holds the ScriptResult.

`field(name=...)` pins the keys of the structs that are stored or hashed.
"""

import struct
from collections.abc import Hashable
from functools import cache
from typing import IO, Any, Literal, NamedTuple, TypeVar, cast

from msgspec import Struct, field
from msgspec.msgpack import Decoder, encode

T = TypeVar("T")

LENGTH_HEADER = struct.Struct("!I")
MAX_FRAME_BYTES = 1 << 30
MAX_ARRAY_BYTES = 100 << 20  # the array buffers of one observation
MAX_TREE_BYTES = 4 << 20  # the node tree of one observation
MAX_RESPONSE_BYTES = MAX_ARRAY_BYTES + 2 * MAX_TREE_BYTES
MAX_TOTAL_RESPONSE_BYTES = 1 << 30  # per submission
MAX_STOPPED_STATEMENTS = 3  # top-level statements that are stopped and skipped
MAX_OUTPUT_BYTES = 64 << 10
MAX_WORKSPACE_BYTES = 64 << 20
MAX_SCRIPT_OUTPUT_BYTES = 64 << 20
MAX_THREADS = 64
WALL_TIME_FACTOR = 3  # the wall-time limit, as a multiple of the CPU limit
IMPORT_CHECK_ID = "import"
"""The `check` of the request that imports a submission."""
LIST_LIBRARIES_CHECK_ID = "list libraries"
"""The `check` of the request that lists the modules that a submission can import."""

CONFINED_MARKER = b"!"
"""The first byte that a sandboxed process writes, once it is confined."""
SCRIPT_REQUEST_PREFIX = b"S"
"""Marks a response as a ScriptRequest. No encoded CheckResponse starts with this byte."""
INFINITE_LOOP_EXIT_STATUS = 85
"""The exit status of a sandboxed process that has detected an infinite loop."""

NOTEBOOK_COMMAND_REASON = "it is a notebook's command, not Python"
IMPORT_LIMIT_MESSAGE = "Top-level code did not finish within the limits. To run it, raise `import_cpu` in lab.toml."

LimitKind = Literal["cpu", "wall", "endless", "threads", "disk", "garbled", "oversize"]
TIMEOUT_KINDS = "cpu", "wall", "endless"


class Pipes(NamedTuple):
    """The file descriptors for one end of each pipe between the supervisor and a sandboxed process."""

    requests: int
    responses: int
    output: int
    stack: int
    tamper_events: int
    stdout: int  # of a script


class Perturbation(Struct, frozen=True):
    """The noise and random-state changes that are applied to the solution while a check observes it."""

    relative_noise: float = 0  # on its arguments and its arithmetic
    salt: int = 0  # selects the sample of that noise
    shifts_random_state: bool = False  # the solution draws different random numbers
    hash_seed: int = 0  # PYTHONHASHSEED of the worker


class CheckRequest(Struct, frozen=True):
    """A request to run one check once."""

    check: str  # `loss.svm` calls the lab's function `loss` on the case `svm`
    file: str  # the module that is passed as `student`
    cpu_limit: float = field(name="cpu")  # seconds
    seed: int = 0
    params: dict[str, Any] = {}
    solution_digest: str = field(
        name="against", default=""
    )  # set for a timed check: the solution runs on the same worker
    perturbation: Perturbation | None = None
    forbid: tuple[str, ...] = ()
    pytest: str = ""  # the tests to run in place of a function
    trials: tuple[str, ...] = ()  # edited definitions. The observation is then a TrialResult for each
    trial_cpu_limit: float = field(name="trial_cpu", default=0)  # seconds per trial
    trace: bool = False  # the observation is then the lines that ran
    script: bytes = b""  # a ScriptRequest for a new process, or the ScriptResult for the process that requested it


class ScriptRequest(Struct, frozen=True):
    """A check's request to run the file `path` as a script."""

    path: str  # relative to the submission's root
    stdin: str
    args: tuple[str, ...]


class ScriptResult(Struct, frozen=True):
    """The output and exit status of a script."""

    stdout: bytes
    status: int
    reports: bytes  # see `runtime.script.run_as_main`


class StoppedStatement(Struct, frozen=True):
    """A top-level statement at which an import was killed."""

    file: str
    line: int
    is_infinite_loop: bool  # loop detection killed it, rather than a limit


class RequestEnvelope(NamedTuple):
    """A request to a sandboxed process, with the nonce that must prefix its response."""

    nonce: bytes
    request: CheckRequest


class TrialResult(Struct, frozen=True):
    """The result of running a check on one edited definition."""

    packed: bytes  # the observation, or the cases that completed before the exception
    fault: str  # the exception's class name, "refused", or "" on success


class WorkerConfig(Struct, frozen=True, kw_only=True):
    """The part of a lab that may enter the sandbox."""

    imports: tuple[str, ...]
    checks: dict[str, bytes]  # the source of `checks.py` or `checks/`
    functions: tuple[str, ...]  # the names that `checks` must define
    data: bytes = b""  # arrays, as an .npz file
    files: dict[str, bytes]  # the staff's files, which overwrite a submission's
    symlink_paths: tuple[str, ...] = field(
        name="links", default=()
    )  # created in each submission; they point to shared files
    # The staff's large files. Each is sent in its own message, and stored once per worker.
    shared_files: dict[str, bytes] = field(name="shelf", default_factory=dict)
    forbid: tuple[str, ...] = ()  # the union over all checks
    pytest: bool = False
    has_notebook: bool = False
    runs_main_block: bool = False  # the checks use `grader.lab.main_block`
    modules: tuple[str, ...] = ()  # the names under which the solution's files can be imported
    requested_names: tuple[str, ...] = ()  # that the checks may read from `student`
    given: tuple[str, ...]
    import_cpu: float
    memory_limit_bytes: int = field(name="memory")
    hash_seed: int = 0


class WorkerReady(Struct, frozen=True):
    """The worker's response to WorkerConfig."""

    landlock_abi: int  # the kernel's ABI version; 0 if it has none
    lab_error: str = ""  # why the lab cannot be used


class ErrorInfo(Struct, frozen=True):
    """An error in a student's code, and its location. The field names are also keys in observations."""

    text: str
    file: str = ""
    line: int = 0
    traceback: str = ""
    check_line: str = ""  # the last line of the lab's checks that ran, for the lab's author
    unserved: str = ""  # a feature that the code needs and the sandbox lacks, so the code may be correct
    explained: bool = False  # the error needs no ruling from a TA


class CheckResponse(Struct, frozen=True, forbid_unknown_fields=True):
    """The sandboxed process's response to a CheckRequest. It is untrusted."""

    observation: bytes = b""  # encoded by `serialize.pack`
    error: ErrorInfo | None = None
    forbidden_call: ErrorInfo | None = None  # the first use of what the check forbids
    script_error: ErrorInfo | None = None  # the first exception that ended a script
    environment_warning: str = ""  # why the observation may differ on the student's own machine


class RawExecutionResult(Struct, frozen=True, kw_only=True):
    """The supervisor's record of one request. `response`, `output` and `stack` are untrusted."""

    response: bytes = b""
    output: bytes = b""
    stdout: bytes = b""  # of a script
    stack: bytes = b""  # the process's stack when it died, in faulthandler's format
    tamper_events: bytes = b""  # one line for each kind of access to the grader's internals
    cpu_seconds: float = 0
    wall_seconds: float = 0
    exceeded_limit: LimitKind | None = None  # the limit for which the process was killed
    exit_status: int | None = None  # set if the process exited by itself; negative for a signal


class ExecutionResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The decoded result of one request: an observation or an error."""

    request: CheckRequest = field(name="call")
    observation: Any = None
    packed_observation: bytes = field(name="packed", default=b"")  # the observation as it is received and stored
    error: ErrorInfo | None = field(name="fault", default=None)
    forbidden_call: ErrorInfo | None = field(name="forbidden", default=None)
    script_error: ErrorInfo | None = field(name="script_fault", default=None)
    environment_warning: str = field(name="doubt", default="")
    exceeded_limit: LimitKind | None = field(name="limit", default=None)
    tamper_events: dict[str, str] = field(name="reached", default_factory=dict)  # accessed internal -> source location
    cpu_seconds: float = field(name="cpu", default=0)  # measured by the supervisor
    output: str = ""
    solution_observation: Any = field(name="solution", default=None)  # for a timed check; observed on the same worker

    @property
    def timed_out(self) -> bool:
        return self.exceeded_limit in TIMEOUT_KINDS


def send_message(stream: IO[bytes], message: object) -> None:
    """Write `message` to `stream` as a length-prefixed MessagePack frame, and flush."""
    body = encode(message)
    stream.write(LENGTH_HEADER.pack(len(body)))
    stream.write(body)
    stream.flush()


def receive_message(stream: IO[bytes], message_type: type[T]) -> T:
    """Read the next message from `stream`.

    Raises EOFError if `stream` is closed, and ValueError if the frame is too large or is not a `message_type`.
    """
    (size,) = LENGTH_HEADER.unpack(_read_exactly(stream, LENGTH_HEADER.size))
    if size > MAX_FRAME_BYTES:
        raise ValueError(f"frame size {size} exceeds the limit of {MAX_FRAME_BYTES} bytes")
    message: T = get_decoder(cast(Hashable, message_type)).decode(_read_exactly(stream, size))
    return message


@cache
def get_decoder(message_type: Any) -> Decoder[Any]:
    return Decoder(message_type)


def _read_exactly(stream: Any, size: int) -> bytearray:
    """Read `size` bytes from `stream`. Raises EOFError if it ends first."""
    data = bytearray(size)
    unfilled = memoryview(data)
    while unfilled:
        if not (byte_count := stream.readinto(unfilled)):
            raise EOFError
        unfilled = unfilled[byte_count:]
    return data
