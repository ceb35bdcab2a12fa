"""Run tasks in parallel, with one thread for each sandbox slot."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import TypeVar

from grader.sandbox.interfaces import Sandbox

T = TypeVar("T")
R = TypeVar("R")


def map_unordered(sandbox: Sandbox, function: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
    """Yield (item, `function(item)`) in completion order. `items` is consumed lazily, in the caller's thread.

    Calls run in `sandbox.worker_count` threads, and each releases its worker. An exception cancels the pending calls.
    """
    for batch in map_in_batches(sandbox, function, items, 0):
        yield from batch


def map_in_batches(
    sandbox: Sandbox, function: Callable[[T], R], items: Iterable[T], max_delay_seconds: float
) -> Iterator[list[tuple[T, R]]]:
    """Like `map_unordered`, but yield lists. A result is delayed by up to `max_delay_seconds` to fill its batch."""

    def run_task(item: T) -> tuple[T, R]:
        try:
            return item, function(item)
        finally:
            sandbox.release_worker()

    pending_items = iter(items)
    in_flight_count = 0
    completed: SimpleQueue[Future[tuple[T, R]]] = SimpleQueue()
    batch: list[tuple[T, R]] = []
    batch_deadline = 0.0
    executor = ThreadPoolExecutor(sandbox.worker_count)
    try:
        while True:
            # Queue enough tasks to keep the threads busy while the caller processes a batch.
            for item in islice(pending_items, max(2 * sandbox.worker_count + len(batch) - in_flight_count, 0)):
                executor.submit(run_task, item).add_done_callback(completed.put)
                in_flight_count += 1
            if batch and (not in_flight_count or time.monotonic() >= batch_deadline):
                yield batch
                batch = []
            if not in_flight_count:
                return
            with suppress(Empty):
                future = completed.get(timeout=max(batch_deadline - time.monotonic(), 0) if batch else None)
                if not batch:
                    batch_deadline = time.monotonic() + max_delay_seconds
                batch.append(future.result())
                in_flight_count -= 1
    finally:
        executor.shutdown(wait=False, cancel_futures=True)  # closing the sandbox ends the running tasks
