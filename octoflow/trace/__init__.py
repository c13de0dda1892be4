"""What `--trace` and `--profile` record. Unless one of them is on, nothing but this file is loaded.

Slow steps say `with trace.span(...)`. Launches and transfers are too quick even for that test, so their handlers are
replaced while there is a recorder: see kernels/tracing.py and vulkan/timing.py.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from octoflow.trace.events import Recorder

recorder: Recorder | None = None


class _Unrecorded:
    def __enter__(self) -> None:
        pass

    def __exit__(self, *_exception: object) -> None:
        pass


_UNRECORDED = _Unrecorded()


def span(kind: str, name: str, **details: object) -> AbstractContextManager[object]:
    """Records the time of a `with` block on this thread's track."""
    return recorder.span(kind, name, details) if recorder else _UNRECORDED
