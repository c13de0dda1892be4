"""`tune`: the diff goes to stdout, and all else to stderr."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable
from difflib import unified_diff

from bootstrap.errors import FAILED, REFUSED, FlowExit
from loader.intents import chosen_model
from loader.options import Options, UsageError
from octoflow.ask.dialogue import DEFAULT_RETRIES
from octoflow.compiler import Compiler, Request
from octoflow.compiler.sources import checked_source, read_source
from octoflow.intent.problems import printable
from octoflow.kernels import KernelOptions
from octoflow.models import ModelError
from octoflow.run import require_device
from octoflow.services import Bridge
from octoflow.services.drafts import replace_file
from octoflow.tuning.bench import Bench
from octoflow.tuning.dialogue import Kept, attempts, profile_of
from octoflow.tuning.judge import ROUNDS, CannotTune, Judge
from octoflow.tuning.source import Kernel, Source


class Tuning:
    def __init__(self, options: Options, write: Callable[[bytes], None], complain: Callable[[str], None]) -> None:
        self._options = options
        self._write = write
        self._complain = complain

    def run(self, compiler: Compiler, request: Request, kernels: KernelOptions) -> int:
        try:
            return self._tune(compiler, request, kernels)
        except (CannotTune, ModelError) as error:
            self._complain(f"octoflow: error: {error}")
            return REFUSED if isinstance(error, CannotTune) else FAILED
        except FlowExit as leaving:
            self._complain(f"octoflow: error: the program exited with status {leaving.code}, so nothing was tuned")
            return FAILED

    def _tune(self, compiler: Compiler, request: Request, kernels: KernelOptions) -> int:
        options, path = self._options, request.path
        open_model = chosen_model(options)
        source = Source(compiler, request, read_source(path))
        source.check()
        watched = self._watched(source)
        require_device(options.device)
        with Bench(source, watched, Bridge(options.permissions, options.args), kernels, options.max_memory) as bench:
            bench.run_program(options.timeout)
            if not (launched := [own for own in watched if bench.shapes[own.name]]):
                raise CannotTune(f"the program did not launch {' or '.join(own.name for own in watched)}")
            kernel = max(launched, key=lambda own: sum(shape.seconds for shape in bench.shapes[own.name].values()))
            judge = Judge(bench, kernel, options.timeout)
            profile = profile_of(judge)
            self._complain(f"tuning {kernel.name}, launched\n{profile}")
            retries = DEFAULT_RETRIES if options.retries is None else options.retries
            for number, attempt in enumerate(attempts(open_model, source, kernel, judge, profile, retries), 1):
                if isinstance(attempt, Kept):
                    return self._deliver(number, source, attempt)
                detail = f" ({attempt.detail})" if attempt.detail else ""
                self._complain(printable(f"rewrite {number} is refused: {attempt}{detail}"))
        self._complain(f"no rewrite was kept, and {path} is unchanged")
        return FAILED

    def _watched(self, source: Source) -> list[Kernel]:
        wanted, path = self._options.kernel, source.request.path
        names = Counter(node.text for node in source.nodes.values() if node.kind == "Function")
        if not source.kernels:
            raise CannotTune(f"{path} declares no kernel")
        if not (watched := [own for own in source.kernels if wanted in ("", own.name)]):
            raise UsageError(f"{path} has no kernel {wanted}; it has {', '.join(own.name for own in source.kernels)}")
        if twice := [own.name for own in watched if names[own.name] > 1]:
            raise CannotTune(f"{path} defines {twice[0]} twice")
        return watched

    def _deliver(self, number: int, old: Source, kept: Kept) -> int:
        path, verdict = old.request.path, kept.verdict
        passed_over = f" ({verdict.too_slow} more took the original too long)" * bool(verdict.too_slow)
        self._complain(
            f"rewrite {number} is kept: it is the same on {verdict.compared} inputs, "
            f"{verdict.failing} of them errors{passed_over}.\nA launch takes "
            f"{verdict.after * 1000:.3f} ms, not {verdict.before * 1000:.3f} "
            f"(at least {verdict.at_least:.2f} times the speed, over {ROUNDS} rounds)"
        )
        if not os.path.isfile(path):
            raise CannotTune(f"{path} is no longer a file")
        with open(path, "rb") as file:
            saved = file.read()
        is_unchanged = checked_source(path, saved) == old.text
        before = saved if is_unchanged else old.text
        after = before[: len(before) - len(old.text)] + kept.source.text  # with its byte-order mark
        after = after if b"\n" in before or b"\r" not in before else after.replace(b"\n", b"\r")
        self._write(_diff(path, before, after))
        if not self._options.write:
            self._complain(f"{path} is unchanged; apply the diff, or give --write")
        elif not is_unchanged:
            raise CannotTune(f"{path} was edited meanwhile, so it is left alone")
        else:
            try:
                replace_file(path, after)
            except OSError as error:
                raise CannotTune(f"cannot write {path}: {os.strerror(error.errno or 0)}") from None
            self._complain(f"wrote {path}")
        return 0


def _diff(path: str, before: bytes, after: bytes) -> bytes:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", own.decode()) for own in (before, after))
    lines = unified_diff(old, new, path, path)
    text = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return text.encode(errors="surrogateescape")
