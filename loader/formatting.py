"""`fmt`: formats files in place, or standard input to standard output."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator

from bootstrap.errors import FAILED, REFUSED
from loader.options import Options, UsageError
from octoflow.compiler import CompileError
from octoflow.compiler.sources import MAX_SOURCE_BYTES
from octoflow.folders import flow_files
from octoflow.formatter import format_all
from octoflow.services.drafts import replace_file

_STANDARD_INPUT = "<stdin>"


class Formatting:
    """A file that cannot be formatted is left as it is, and does not hold up the others."""

    def __init__(self, options: Options, write: Callable[[bytes], object], complain: Callable[[str], None]) -> None:
        self._options = options
        self._write = write
        self._complain = complain
        self._is_filter = "-" in options.files
        self._status = 0

    def run(self) -> int:
        if not self._is_filter:
            format_all(self._read(self._paths()), self._receive)
        elif len(self._options.files) == 1:
            format_all([(_STANDARD_INPUT, sys.stdin.buffer.read(MAX_SOURCE_BYTES + 1))], self._receive)
        else:
            raise UsageError("fmt takes either - or files, not both")
        return self._status

    def _paths(self) -> list[str]:
        try:
            paths = flow_files(self._options.files)
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
        if not paths:
            raise UsageError(f"there is no .flow file in {', '.join(self._options.files)}")
        return paths

    def _read(self, paths: list[str]) -> Iterator[tuple[str, bytes]]:
        for path in paths:
            if not os.path.isfile(path):
                self._refuse(f"octoflow: error: {path} is not a regular file; `fmt -` reads standard input")
                continue
            try:
                with open(path, "rb") as file:
                    yield path, file.read(MAX_SOURCE_BYTES + 1)
            except OSError as error:
                self._refuse(f"octoflow: error: cannot read {path}: {error.strerror}")

    def _refuse(self, message: str) -> None:
        self._complain(message)
        self._status = REFUSED

    def _receive(self, path: str, data: bytes, outcome: bytes | CompileError) -> None:
        if isinstance(outcome, CompileError):
            self._refuse(str(outcome))
        elif self._is_filter and not self._options.check:
            self._write(outcome)
        elif outcome != data and self._options.check:
            self._status = max(self._status, FAILED)
            self._write(os.fsencode(path) + b"\n")
        elif outcome != data:
            try:
                replace_file(path, outcome)
            except OSError as error:
                self._refuse(f"octoflow: error: cannot write {path}: {os.strerror(error.errno or 0)}")
            else:
                self._write(os.fsencode(path) + b"\n")
