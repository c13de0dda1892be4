"""Starting the compiler in the background, for a program that will need it once it has loaded its data."""

import contextlib
import threading
from collections.abc import Callable

_LONGEST_WAIT = 0.5  # seconds

_threads: list[threading.Thread] = []


def start(compile_something: Callable[[], object]) -> None:
    """Once in a process. A failure is left for the first real compilation to report."""

    def work() -> None:
        with contextlib.suppress(Exception):
            compile_something()

    if not _threads:
        thread = threading.Thread(target=work, name="compiler start")
        thread.start()
        _threads.append(thread)


def wait() -> None:
    """That is quicker than starting a second compiler."""
    for thread in _threads:
        if threading.current_thread() is not thread:
            thread.join(_LONGEST_WAIT)
