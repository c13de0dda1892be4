"""Work that runs ahead of the program, on other threads, but never far ahead."""

from __future__ import annotations

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor
    from typing import TypeVar

    Result = TypeVar("Result")

THREADS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 4)
MOST_PENDING = THREADS + 2


@functools.cache
def pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(THREADS, "octoflow-formats")


def ahead(jobs: Iterable[Callable[[], Result] | None], is_parallel: bool = True) -> Iterator[Result]:
    """The jobs' results, in order. None among them means that the next may be long in coming, so nothing is held."""
    if not is_parallel:
        yield from (job() for job in jobs if job)
        return
    pending: deque[Future[Result]] = deque()
    for job in _with_failure_last(jobs):
        if job:
            pending.append(pool().submit(job))
        while len(pending) > (MOST_PENDING - 1 if job else 0):
            yield pending.popleft().result()


def _with_failure_last(jobs: Iterable[Callable[[], Result] | None]) -> Iterator[Callable[[], Result] | None]:
    try:
        yield from jobs
    except (OSError, ValueError):
        yield None
        raise
    yield None
