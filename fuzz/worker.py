"""Checks cases in one child process, which is replaced if it crashes or passes a cap on time or memory."""

import os
import re
import tempfile
import time
import traceback
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path

from fuzz.kinds import KINDS
from fuzz.running import compiler
from fuzz.verdict import Finding, Verdict
from octoflow.compiler import CompileError, InternalError

MOST_SECONDS = 240
MOST_BYTES = 3 << 30


def judge(kind: str, case: bytes) -> Verdict:
    try:
        return Verdict(KINDS[kind].check(case))
    except Finding as finding:
        return finding.verdict
    except InternalError as error:
        return Finding(re.sub(r"\d+", "N", str(error).partition("\n")[0]), error).verdict
    except CompileError as error:
        if error.diagnostics and all(line > 0 and column > 0 for _, line, column, *_ in error.diagnostics):
            return Verdict("refused", str(error))
        return Finding("an error without a place", error).verdict
    except Exception as error:  # noqa: BLE001
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Finding(f"{type(error).__name__} in {place.name}", traceback.format_exc(-4)).verdict


def _serve(connection: Connection, folder: str) -> None:
    os.chdir(folder)
    compiler().runtime()
    connection.send(None)
    while True:
        connection.send(judge(*connection.recv()))


class Worker:
    def __init__(self, seconds: float = MOST_SECONDS, memory: int = MOST_BYTES) -> None:
        self._seconds = seconds
        self._memory = memory
        self._start()

    def _start(self) -> None:
        context = get_context("spawn")
        self._folder = tempfile.TemporaryDirectory()
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._folder.name), daemon=True)
        self._process.start()
        theirs.close()
        self._connection.recv()  # a first bootstrap counts against no case

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()
        self._folder.cleanup()

    def judge(self, kind: str, case: bytes) -> Verdict:
        try:
            return self._ask(kind, case)
        except Finding as finding:
            self.close()
            self._start()
            return finding.verdict

    def _ask(self, kind: str, case: bytes) -> Verdict:
        deadline = time.monotonic() + self._seconds
        try:
            self._connection.send((kind, case))
            while not self._connection.poll(0.1):
                if time.monotonic() > deadline:
                    raise Finding("a hang", f"no answer in {self._seconds:g} s")
                if self._resident_bytes() > self._memory:
                    raise Finding("too much memory", f"more than {self._memory >> 20} MiB")
            verdict: Verdict = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise Finding("a crash", f"exit status {self._process.exitcode}") from None
        return verdict

    def _resident_bytes(self) -> int:
        return int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
