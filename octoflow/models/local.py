"""A local model. It lives in a process of its own, since only that process's end frees all of its memory."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

from octoflow.models import Message, Model, ModelError, Reply, Schema, temperature_for

_WORKER = os.path.join(os.path.dirname(__file__), "worker.py")


class LocalModel(Model):
    """`name` is a model on the Hugging Face hub, or a folder. Loading it has no time limit, as it may be a download."""

    def __init__(self, name: str, wait: float) -> None:
        self.name = name
        self._wait = wait
        command = [sys.executable, "-P", _WORKER, name]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            self._receive(f"cannot load {name}", "its process ended, perhaps for want of memory")
        except BaseException:
            self.close()
            raise

    def reply(
        self, messages: Sequence[Message], schema: Schema | None = None, most_tokens: int = 2048, seed: int = 0
    ) -> Reply:
        order = {"messages": messages, "schema": schema, "most_tokens": most_tokens, "seed": seed}
        assert self.process.stdin
        alarm = threading.Timer(self._wait, self.process.kill)
        alarm.start()
        try:
            self.process.stdin.write(f"{json.dumps(order | {'temperature': temperature_for(seed)})}\n".encode())
            self.process.stdin.flush()
            return Reply(**self._receive(f"{self.name} failed", f"it ran out of memory, or of its {self._wait:g} s"))
        except BrokenPipeError:
            raise ModelError(f"{self.name} failed: its process has ended") from None
        finally:
            alarm.cancel()

    def _receive(self, failure: str, if_silent: str) -> Any:
        assert self.process.stdout
        line = self.process.stdout.readline()
        answer = json.loads(line) if line.endswith(b"\n") else {"error": if_silent}
        if "error" in answer:
            raise ModelError(f"{failure}: {answer['error']}")
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
