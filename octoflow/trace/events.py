"""Writes events as they end, in the JSON array form of the Trace Event Format, and adds them to the profile.

Nothing is kept but a small buffer. The format lets the closing bracket be missing, so even the file of a process that
was killed can be opened.
"""

from __future__ import annotations

import json
import os
import threading
import time
from typing import BinaryIO

from octoflow import trace
from octoflow.trace.profile import Profile

Details = dict[str, object]

_BUFFER_BYTES = 64 << 10
_FLUSH_SECONDS = 0.25
_INHERITED = ("source", "kernel")  # details that a span takes from the one around it


class Span:
    """A `with` block on one thread. Until it ends, its name and details may change, and None for a kind drops it."""

    def __init__(self, recorder: Recorder, kind: str | None, name: str, details: Details) -> None:
        self.kind = kind
        self.name = name
        self.details = details
        self.started = 0.0
        self._recorder = recorder
        self._stack = recorder.open_spans()

    def __enter__(self) -> Span:
        if self._stack:
            outer = self._stack[-1].details
            self.details = {key: outer[key] for key in _INHERITED if key in outer} | self.details
        self._stack.append(self)
        self.started = time.perf_counter()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_exception: object) -> None:
        ended = time.perf_counter()
        self._stack.remove(self)
        if self.kind:
            details = self.details | {"unfinished": True} if failure else self.details
            self._recorder.ended(self.kind, self.name, self.started, ended, details)


class Recorder:
    """Any thread may record. Times are those of `time.perf_counter`. `failure` says why the file is incomplete."""

    def __init__(self, file: BinaryIO | None, profile: Profile | None) -> None:
        self.profile = profile
        self.failure: OSError | None = None
        self._file = file
        self._origin = self._flushed = time.perf_counter()
        self._lock = threading.RLock()
        self._stacks: dict[int, list[Span]] = {}  # by thread
        self._tracks: dict[int | str, int] = {}  # by thread, or by a device's name
        self._process = os.getpid()
        self._is_closed = False
        self._buffer = bytearray(b"[" + self._metadata("process_name", 0, "octoflow"))
        self._flush()
        trace.recorder = self

    def span(self, kind: str | None, name: str, details: Details) -> Span:
        return Span(self, kind, name, details)

    def open_spans(self) -> list[Span]:
        """Those of this thread, the innermost last."""
        return self._stacks.setdefault(threading.get_ident(), [])

    def ended(
        self, kind: str, name: str, start: float, stop: float, details: Details | None = None, track: int | str = ""
    ) -> None:
        """Records an event on the track of the device named `track`, or else on this thread's."""
        with self._lock:
            if self._is_closed:
                return
            if self.profile:
                self.profile.add(kind, name, stop - start, details or {})
            if self._file:
                # Whole nanoseconds, so that rounding cannot make neighbours overlap.
                first, last = (round((moment - self._origin) * 1e9) for moment in (start, stop))
                event = {"ph": "X", "cat": kind, "name": name, "ts": first / 1000, "dur": (last - first) / 1000}
                event |= {"pid": self._process, "tid": self._track(track or threading.get_ident())}
                self._buffer += b",\n" + json.dumps(event | {"args": details or {}}).encode()
                if len(self._buffer) > _BUFFER_BYTES or stop - self._flushed > _FLUSH_SECONDS:
                    self._flush()

    def _metadata(self, what: str, track: int, name: str) -> bytes:
        event = {"ph": "M", "name": what, "pid": self._process, "tid": track, "args": {"name": name}}
        return json.dumps(event).encode()

    def _track(self, owner: int | str) -> int:
        if owner not in self._tracks:
            track = self._tracks[owner] = self._process + 1 + len(self._tracks)
            name = owner if isinstance(owner, str) else "main" if owner == threading.main_thread().ident else "host"
            self._buffer += b",\n" + self._metadata("thread_name", track, name)
        return self._tracks[owner]

    def _flush(self) -> None:
        try:
            while self._file and self._buffer:
                del self._buffer[: self._file.write(self._buffer)]
        except OSError as error:
            self.failure, self._file = error, None
        self._flushed = time.perf_counter()

    def close(self) -> None:
        """Spans that are still open, on threads that were left behind, end here."""
        trace.recorder = None
        with self._lock:
            now = time.perf_counter()
            for thread, stack in list(self._stacks.items()):
                for span in stack[::-1]:
                    if span.kind:
                        self.ended(span.kind, span.name, span.started, now, span.details | {"unfinished": True}, thread)
            self._is_closed = True
            self._buffer += b"]\n"
            self._flush()

    def disown(self) -> None:
        """A forked child records nothing, since the file is its parent's."""
        trace.recorder, self._lock, self._is_closed, self._file = None, threading.RLock(), True, None


def _after_fork() -> None:
    if trace.recorder:
        trace.recorder.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
