"""A limit on CPU time that interrupts code without ending its process. It needs Unix."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

REPEAT_SECONDS = 0.01


class TimeLimitExceeded(BaseException):
    """`except Exception` does not catch it."""


@contextmanager
def limit_cpu_time(seconds: float) -> Iterator[None]:
    """Return a context that raises TimeLimitExceeded after `seconds`, and again and again in case it is swallowed."""

    def interrupt(*_: object) -> NoReturn:
        raise TimeLimitExceeded

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds, REPEAT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
