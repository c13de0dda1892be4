"""What each pass gives, from the compiler under stage 0, natively, and with its passes on Vulkan."""

import os
import subprocess
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from bootstrap.errors import SourceError
from octoflow.compiler import CompileError, Compiler, Reply, Request
from octoflow.vulkan import VulkanError
from parity import syntax
from parity.compare import Mismatch, compare, lines, words


def _spirv_words(reply: Reply) -> list[str]:
    return [f"{word} in {name}" for name, _, module in reply.spirv for word in words(module, 4)]


# For each output: what its items are called, and how to cut it into them.
_ITEMS: dict[str, tuple[str, Callable[[Reply], Sequence[str]]]] = {
    "tokens": ("line", lambda reply: lines(reply.output)),
    "ast": ("line", lambda reply: lines(reply.output)),
    "ir": ("line", lambda reply: lines(reply.output)),
    "wasm": ("byte", lambda reply: words(reply.output, 1)),
    "spirv": ("word", _spirv_words),
}
_REFERENCES = {
    "tokens": ("token", syntax.reference_tokens, syntax.dumped_tokens),
    "ast": ("node", syntax.reference_tree, syntax.dumped_tree),
}


class Compilers:
    """The three ways to run the compiler. They stay resident from one file to the next."""

    def __init__(self) -> None:
        self.ways = {"stage 0": Compiler("cpu", stage0=True), "native": Compiler("cpu"), "Vulkan": Compiler("gpu")}
        self.valid_modules = 0

    def compare_syntax(self, path: Path) -> list[Mismatch]:
        name, data, mismatches = os.path.relpath(path), path.read_bytes(), []
        for emit, (item, reference, dumped) in _REFERENCES.items():
            reply, found = self._compare(Request(name, emit=emit))
            mismatches += found
            try:
                expected = reference(data)
            except SourceError as error:
                if reply and emit == "ast":  # tokens can be dumped even if some are invalid
                    mismatches.append(Mismatch(name, emit, f"only the Python parser refuses it: {error.message}"))
                continue
            given = dumped(reply.output) if reply else ["(refused)"]
            if reply or emit == "ast":
                mismatches += compare(name, emit, item, {"Python parser": expected, "compiler": given})
        return mismatches

    def compare_code(self, path: Path, aim: str = "run") -> list[Mismatch]:
        request = Request(os.path.relpath(path), aim=aim, emit="ir")
        reply, mismatches = self._compare(request)
        if not reply:
            return mismatches
        reply, found = self._compare(request.changed(emit="wasm"))
        mismatches += found
        if reply and reply.unit and reply.unit.entries:
            reply, found = self._compare(request.changed(emit="spirv"))
            mismatches += found
            for kernel, _, module in reply.spirv if reply else []:
                mismatches += self._validate(request.path, kernel, module)
        return mismatches

    def _compare(self, request: Request) -> tuple[Reply | None, list[Mismatch]]:
        """Also gives the native compiler's reply, unless it refused the file."""
        item, items_of = _ITEMS[request.emit]
        replies: dict[str, Reply] = {}
        results: dict[str, Sequence[str]] = {}
        problems = []
        for way, compiler in self.ways.items():
            before = Counter(compiler.statistics)
            try:
                replies[way] = compiler.compile(request.changed(verify=way == "native"))
                results[way] = items_of(replies[way])
            except (CompileError, VulkanError) as error:  # the latter is also how the validation layer is heard
                results[way] = str(error).splitlines()
            counts = Counter(compiler.statistics) - before
            if counts["fallbacks"]:
                problems.append(
                    f"{counts['fallbacks']} fallbacks; Debian's lavapipe, which cuts long loops, causes some"
                )
            elif way == "Vulkan" and way in replies and not counts["compiler_dispatches"]:
                problems.append("no pass was dispatched to Vulkan")
        mismatches = [Mismatch(request.path, request.emit, problem) for problem in problems]
        return replies.get("native"), compare(request.path, request.emit, item, results) + mismatches

    def _validate(self, path: str, kernel: str, module: bytes) -> list[Mismatch]:
        done = subprocess.run(["spirv-val", "--target-env", "vulkan1.2", "-"], input=module, capture_output=True)
        if done.returncode:
            return [Mismatch(path, "spirv-val", f"{kernel}: {(done.stderr + done.stdout).decode().strip()}")]
        self.valid_modules += 1
        return []
