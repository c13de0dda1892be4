"""The entry point of stage 0."""

from collections.abc import Callable

from bootstrap.errors import SourceError
from bootstrap.faults import CATCHABLE
from bootstrap.host import Bridge, Host
from bootstrap.lexer import Source
from bootstrap.program import Program, deeper_stack

# The language promises 10,000 calls, and a call through `try` or a function value takes several Python frames.
_PYTHON_FRAMES = 60_000


class Interpreter:
    def __init__(self, bridge: Bridge, write: Callable[[bytes], object], stdlib: str, include: list[str]) -> None:
        self._host = Host(bridge, write)
        self._search = (stdlib, include)
        self._program = Program(self._host, *self._search)

    def run(self, path: str, text: bytes | None = None) -> None:
        """Run a program, raising SourceError, FlowFault or FlowExit. Running it again reuses its translation."""
        with deeper_stack(_PYTHON_FRAMES):
            try:
                loader = self._program.loader
                main = loader.load(path) if text is None else loader.add(Source(path, text), path)
                try:
                    self._program.run(main)
                except CATCHABLE as error:
                    raise self._program.faults.fault(error, main) from None
            except SourceError:
                self._program = Program(self._host, *self._search)  # the old one is half translated
                raise
