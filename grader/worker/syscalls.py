"""Wrappers for the Linux system calls that Python does not expose."""

import ctypes
import os
import signal
import struct
from contextlib import suppress
from pathlib import Path

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2
MADV_COLLAPSE = 25
CAPABILITY_VERSION_3 = 0x20080522
DUMP_STACK_SIGNAL = signal.SIGUSR1
"""Makes a sandboxed process dump its stack."""
LOOP_CHECK_SIGNAL = signal.SIGURG
"""Makes a sandboxed process check for an infinite loop. The default action is to ignore it."""

_libc = ctypes.PyDLL(None, use_errno=True)


def call_libc(name: str, *args: int | bytes | None) -> int:
    """Call the C library's function `name` with `args`, and return its result. Raises OSError if that is negative."""
    result: int = getattr(_libc, name)(*[ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args])
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, value: int) -> None:
    call_libc("prctl", option, value, 0, 0, 0)


def fork() -> int:
    """Fork a child that is killed when this process exits. Return its pid in the parent, and 0 in the child."""
    parent_pid = os.getpid()
    child_pid = os.fork()
    if child_pid == 0:
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent_pid:
            os._exit(1)
    return child_pid


def skip_inherited_destructors() -> None:
    """Make the C library's `exit` end before the destructors of loaded libraries. torch's take 140 ms."""
    with suppress(AttributeError):  # only glibc has `on_exit`
        _libc.on_exit(_libc._exit, None)


def drop_privileges() -> None:
    """Drop all capabilities, and set no_new_privs."""
    call_libc("capset", struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24))
    prctl(PR_SET_NO_NEW_PRIVS, 1)


def install_seccomp_filter(program: bytes) -> None:
    """Apply the BPF `program` to this process, irreversibly."""
    address = ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value
    call_libc("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, struct.pack("HP", len(program) // 8, address), 0, 0)


def use_huge_pages() -> None:
    """Collapse private anonymous memory into huge pages, which makes `fork` several times cheaper. Needs Linux 6.1."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        address_range, permissions, _, _, inode, *_ = line.split()
        if permissions == "rw-p" and inode == "0":
            start, end = (int(address, 16) for address in address_range.split("-"))
            with suppress(OSError):
                call_libc("madvise", start, end - start, MADV_COLLAPSE)


def get_cpu_clock_id(pid: int) -> int:
    """Return the id of the clock that counts the CPU time of all threads of the process `pid`."""
    clock_id = ctypes.c_int()
    if error := _libc.clock_getcpuclockid(pid, ctypes.byref(clock_id)):
        raise OSError(error, os.strerror(error))
    return clock_id.value
