"""The seccomp allowlist of a sandboxed process. Any other system call returns an error, and never kills the process."""

import errno
import fcntl
import mmap
import os
import socket
import tempfile
import termios
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyseccomp
from pyseccomp import EQ, MASKED_EQ, NE, Arg

from grader.worker.tamper_detection import TAMPER_EVENT_FD

THREAD_CLONE_FLAGS = 0x10000 | 0x400  # CLONE_THREAD and CLONE_FILES: its descriptors stay visible to the supervisor

# Landlock decides which paths these reach. Calls that it does not govern (chmod, chown, utime, xattrs,
# truncate by name) are absent, as are those that hold memory or disk outside the limits (memfd, shm, fallocate).
FILE_SYSCALLS = """read readv pread64 write writev pwrite64 lseek dup pipe pipe2 ftruncate fsync fdatasync
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir fchdir
    rmdir unlink unlinkat rename renameat renameat2 poll ppoll select pselect6"""
EVENT_LOOP_SYSCALLS = "epoll_create1 epoll_ctl epoll_wait epoll_pwait recvfrom getsockname"
SOCKET_TYPE_MASK = 0xF
MEMORY_SYSCALLS = "brk munmap mremap mprotect madvise"
THREAD_SYSCALLS = (
    "futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity getcpu exit exit_group"
)
SIGNAL_SYSCALLS = "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer getitimer pause"
QUERY_SYSCALLS = """clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage getrandom
    getpid gettid getppid getuid geteuid getgid getegid uname sysinfo statfs fstatfs"""


def compile_filter() -> bytes:
    """Return the filter as a BPF program. It is compiled once per worker."""
    syscall_filter = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    with suppress(OSError, AttributeError):  # before libseccomp 2.5
        syscall_filter.set_attr(pyseccomp.Attr.CTL_OPTIMIZE, 2)
    groups = FILE_SYSCALLS, EVENT_LOOP_SYSCALLS, MEMORY_SYSCALLS, THREAD_SYSCALLS, SIGNAL_SYSCALLS, QUERY_SYSCALLS
    for name in " ".join(groups).split():
        syscall_filter.add_rule(pyseccomp.ALLOW, name)
    for name, *conditions in _iter_conditional_rules():
        syscall_filter.add_rule(pyseccomp.ALLOW, name, *conditions)
    # A filter cannot read clone3's arguments. ENOSYS makes the C library fall back to clone.
    syscall_filter.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "clone3")
    for name in "listxattr", "llistxattr", "flistxattr":  # `shutil.copy2` ignores only this error
        syscall_filter.add_rule(pyseccomp.ERRNO(errno.ENOTSUP), name)
    # A no-op that reports success: LLVM's OpenMP, which conda uses, would abort on an error.
    syscall_filter.add_rule(pyseccomp.ERRNO(0), "sched_setaffinity")
    # Likewise for locks, which SQLite needs. A real one could stall a process outside, and there is none inside.
    syscall_filter.add_rule(pyseccomp.ERRNO(0), "flock")
    for command in fcntl.F_SETLK, fcntl.F_SETLKW:
        syscall_filter.add_rule(pyseccomp.ERRNO(0), "fcntl", Arg(1, EQ, command))
    with tempfile.TemporaryFile() as program:
        syscall_filter.export_bpf(program)
        program.seek(0)
        return program.read()


def _iter_conditional_rules() -> Iterator[tuple[Any, ...]]:
    """Yield the name of each conditionally allowed system call, followed by the conditions on its arguments."""
    yield "clone", Arg(0, MASKED_EQ, THREAD_CLONE_FLAGS, THREAD_CLONE_FLAGS)
    for name, descriptor_index in ("close", 0), ("dup2", 1), ("dup3", 1):
        yield name, Arg(descriptor_index, NE, TAMPER_EVENT_FD)
    # Shared pages outlive their mapping, and so escape the limits on memory and disk.
    yield "mmap", Arg(3, MASKED_EQ, mmap.MAP_SHARED, 0)
    yield "prlimit64", Arg(0, EQ, 0), Arg(2, EQ, 0)  # it may read its own limits
    # asyncio wakes its loop through a connected pair of streams. Neither end can be connected or sent anywhere else.
    yield "socketpair", Arg(0, EQ, socket.AF_UNIX), Arg(1, MASKED_EQ, SOCKET_TYPE_MASK, socket.SOCK_STREAM)
    yield "sendto", Arg(4, EQ, 0)
    for name, flags_index in ("open", 1), ("openat", 2):
        # Before its ABI 3, Landlock lets a read-only open truncate. The fourth access mode requires no Landlock right.
        yield name, Arg(flags_index, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, os.O_RDONLY)
        yield name, Arg(flags_index, MASKED_EQ, os.O_ACCMODE, os.O_WRONLY)
        yield name, Arg(flags_index, MASKED_EQ, os.O_ACCMODE, os.O_RDWR)
    for name, mode_index in ("mkdir", 1), ("mkdirat", 2):
        yield name, Arg(mode_index, MASKED_EQ, 0o700, 0o700)  # the supervisor must be able to list and delete it
    # Not F_SETOWN, which sends signals to other processes, nor locks and leases, which can stall them.
    for command in fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC:
        yield "fcntl", Arg(1, EQ, command)
    yield "fcntl", Arg(1, EQ, fcntl.F_SETFL), Arg(2, MASKED_EQ, os.O_ASYNC, 0)  # on a terminal, that signals its job
    for request in termios.TCGETS, termios.TIOCGWINSZ, termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO:
        yield "ioctl", Arg(1, EQ, request)
