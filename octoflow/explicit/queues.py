"""Work that goes on while the caller does something else."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from bootstrap.errors import FlowFault

if TYPE_CHECKING:
    from collections.abc import Callable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Queue:
    """Runs what it is given in order. After a failure it skips the rest, until `wait` has raised the error."""

    def __init__(self, on_close: list[Callable[[], object]]) -> None:
        self._executor = executor = ThreadPoolExecutor(1, "octoflow queue")
        self._last: Future[object] | None = None
        self._failure: Exception | None = None
        on_close.append(executor.shutdown)

    def submit(
        self, work: Callable[Arguments, Result], /, *arguments: Arguments.args, **named: Arguments.kwargs
    ) -> Future[Result]:
        """`work` is a kernel, or a method of a buffer or a chain. Leave its NumPy arrays alone until it is done."""

        def attempt() -> Result:
            if self._failure:
                raise self._failure
            try:
                return work(*arguments, **named)
            except Exception as error:
                self._failure = error
                raise

        try:
            future = self._executor.submit(attempt)
        except RuntimeError:
            raise FlowFault("the context is closed") from None
        self._last = future  # type: ignore[assignment]
        return future

    def is_finished(self) -> bool:
        return self._last is None or self._last.done()

    def wait(self) -> None:
        if self._last:
            self._last.exception()
        self._last, failure, self._failure = None, self._failure, None
        if failure:
            raise failure
