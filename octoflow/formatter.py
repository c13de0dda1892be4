"""Source text in the one style. selfhost/format/ does the work, and checks that the program is still the same."""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable

from octoflow.compiler import SELFHOST, CompileError, Compiler, InternalError, Request
from octoflow.compiler.sources import checked_source
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.run import run_unit
from octoflow.services import Bridge

_PROGRAM = Request(os.path.join(SELFHOST, "format", "main.flow"))

# Takes a file's path, its contents, and its formatted contents or else why there are none.
Receiver = Callable[[str, bytes, bytes | CompileError], object]


def format_source(text: str, path: str = "<source>") -> str:
    """Raises CompileError for a syntax error. A byte-order mark and CRLF line ends are kept."""
    outcomes: list[bytes | CompileError] = []
    format_all([(path, text.encode(errors="surrogatepass"))], lambda _, _data, outcome: outcomes.append(outcome))
    if isinstance(outcomes[0], CompileError):
        raise outcomes[0]
    return outcomes[0].decode()


def format_all(files: Iterable[tuple[str, bytes]], receive: Receiver) -> None:
    """Formats each (path, contents) in turn, in one run of the formatter."""
    compiler = Compiler("cpu")
    bridge = Bridge(Permissions(), [])
    bridge.offer(_Batch(compiler, files, receive).services())
    run_unit(compiler, compiler.unit(_PROGRAM), bridge, len, KernelOptions("cpu", threads=1, for_compiler=True))


class _Batch:
    """The formatter asks for a source, and answers with one of three services."""

    def __init__(self, compiler: Compiler, files: Iterable[tuple[str, bytes]], receive: Receiver) -> None:
        self._compiler = compiler
        self._files = iter(files)
        self._receive = receive
        self._path, self._data, self._text = "", b"", b""

    def services(self) -> dict[str, Callable[..., object]]:
        return {"next_source": self._next, "formatted": self._done, "refused": self._refused, "altered": self._altered}

    def _next(self) -> dict[str, object]:
        for file in self._files:
            self._path, self._data = file
            try:
                self._text = checked_source(self._path, self._data)
            except CompileError as error:
                self._answer(error)
                continue
            has_crlf = self._text.endswith(b"\r\n", 0, self._text.find(b"\n") + 1)
            return {"text": self._text, "line_end": "\r\n" if has_crlf else "\n"}
        return {}

    def _answer(self, outcome: bytes | CompileError) -> None:
        self._receive(self._path, self._data, outcome)

    def _done(self, text: bytes) -> None:
        self._answer(BOM_UTF8 + text if self._data.startswith(BOM_UTF8) else text)

    def _refused(self) -> None:
        """The compiler has the words for a syntax error."""
        try:
            self._compiler.compile(Request(self._path, emit="syntax", pinned={self._path: self._text}))
        except CompileError as error:
            self._answer(error)
        else:
            self._altered()

    def _altered(self) -> None:
        message = "formatting would change this program, which is a bug in OctoFlow"
        report = f"{self._path}:1:1: error[internal]: {message}"
        self._answer(InternalError(report, [(self._path, 1, 1, "internal", message)]))
