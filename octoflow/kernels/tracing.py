"""While a trace is recorded, this stands in front of a machine's requests, and says which line made each."""

from __future__ import annotations

from typing import TYPE_CHECKING

from octoflow.kernels import layout
from octoflow.kernels.job import Job, Words

if TYPE_CHECKING:
    from octoflow.kernels.code import Code
    from octoflow.kernels.launcher import Handler
    from octoflow.machine import Machine
    from octoflow.trace.events import Recorder, Span

_MOVING = (layout.ASK_DOWNLOAD, layout.ASK_ELEMENT, layout.ASK_PATCH, layout.ASK_COPY)


class Tracer:
    """The compiler's launches on the CPU are left out, since its passes tell the same story."""

    def __init__(self, recorder: Recorder, machine: Machine, code: Code, for_compiler: bool) -> None:
        self._recorder = recorder
        self._machine = machine
        self._code = code
        self._for_compiler = for_compiler
        self._words = Words(machine.memory)
        self._words[layout.JOB_TRACED] = not for_compiler
        self._on_cpu: tuple[Span, Job] | None = None
        machine.after_run.append(self._abandon)

    def around(self, requests: dict[int, Handler]) -> dict[int, Handler]:
        traced = {request: self._moving(requests[request]) for request in _MOVING}
        traced |= {request: self._placing(requests[request]) for request in (layout.ASK_PLACE, layout.ASK_PIECES)}
        return requests | traced | {layout.ASK_TRACE: self._mark}

    def _source(self) -> dict[str, object]:
        stack = self._machine.trace(self._words[layout.DEVICE_STACK], most=1)
        return {"source": f"{stack[0][0]}:{stack[0][1]}"} if stack else {}

    def _launch(self, kind: str, job: Job) -> Span:
        details = self._source() | {"kernel": job.name} | _size(job, job.threads)
        if not self._for_compiler:
            details["code"] = self._code.identity(job.number)
        return self._recorder.span(kind, job.name, details)

    def _moving(self, handler: Handler) -> Handler:
        def traced(a: int, b: int, c: int) -> int:
            with self._recorder.span(None, "", self._source()):
                return handler(a, b, c)

        return traced

    def _placing(self, handler: Handler) -> Handler:
        def traced(first: int, b: int, c: int) -> int:
            with self._launch("launch", Job(self._words, first)) as span:
                if (answer := handler(first, b, c)) != 1:
                    span.kind = None
                return answer

        return traced

    def _mark(self, thread: int, is_end: int, _unused: int) -> int:
        if not is_end:
            self._abandon()
            job = Job(self._words, thread)
            self._on_cpu = self._launch("cpu", job).__enter__(), job
        elif self._on_cpu:
            (span, job), self._on_cpu = self._on_cpu, None
            span.details |= _size(job, min(thread, job.threads))
            if self._words[layout.JOB_FAULT] != layout.NO_THREAD:  # it stopped early, so its time says little
                span.details["unfinished"] = True
            span.__exit__(None)
        return 0

    def _abandon(self) -> None:
        """Ends the span of a launch that an error or a signal has cut off."""
        if self._on_cpu:
            (span, _), self._on_cpu = self._on_cpu, None
            span.__exit__(InterruptedError)


def _size(job: Job, stop: int) -> dict[str, object]:
    return {"threads": stop - job.first, "work": job.work * (stop - job.first) // job.threads}
