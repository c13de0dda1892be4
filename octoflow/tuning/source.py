"""The kernels of a file, and the proof that a model's text replaces one of them and nothing else.

All that is known of the text comes from the compiler's own tokens, tree and names.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from octoflow.compiler import CompileError, Compiler, Request
from octoflow.compiler.sources import checked_source
from octoflow.editor import Signature, list_module
from octoflow.formatter import format_source

_LONGEST_REWRITE = 32_000  # characters
_KERNEL = 1  # Flavour, in selfhost/parse/node.flow
_DECLARATIONS = ("Function", "Struct", "Enum", "Use", "Module")
_FENCED = re.compile(r"^ *```[^\n]*\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


class Refused(Exception):
    """A rewrite is not kept. The model is told the reason, but not the `detail`, which may hold the user's data."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.detail = detail


class Node(NamedTuple):
    kind: str
    start: int
    size: int
    link: int
    text: str


class Token(NamedTuple):
    start: int
    stop: int
    text: str


@dataclass(frozen=True)
class Kernel:
    """`text` runs from `kernel` to its `end`, which is the bytes from `start` to `stop`. `device` is its attribute."""

    name: str
    node: int
    start: int
    stop: int
    text: str
    device: str

    @cached_property
    def signature(self) -> Signature:
        return list_module("<kernel>", self.text).declarations[0].signatures[0]

    def renamed(self, name: str) -> str:
        before, _, after = self.text.removeprefix("kernel").partition(self.name)
        return f"kernel{before}{name}{after}"


class Reach(NamedTuple):
    """What a kernel uses, itself or through the file's functions. `variables` are the globals that are no constants."""

    declarations: set[int]
    variables: set[str]
    builtins: set[str]


class Source:
    """The text of the file that `request` names. Raises CompileError unless it parses."""

    def __init__(self, compiler: Compiler, request: Request, text: bytes) -> None:
        self.compiler = compiler
        self.text = text
        self.request = request.changed(pinned={request.path: text}, lasting=False)
        self.tokens = [Token(int(start), int(stop), own) for start, stop, _, own in self._dump("tokens", 4)]
        self.nodes = {
            int(number): Node(kind, int(start), int(size), int(link), own)
            for number, kind, start, size, link, own in self._dump("ast", 6)
        }
        self._token_at = {token.start: at for at, token in enumerate(self.tokens)}
        functions = (at for at, node in self.nodes.items() if node.kind == "Function")
        self.kernels = [self._kernel(at) for at in functions if self.nodes[at].size == _KERNEL]

    def _dump(self, emit: str, columns: int) -> list[list[str]]:
        output = self.compiler.compile(self.request.changed(aim="check", emit=emit)).output
        return [line.split(" ", columns - 1) for line in output.decode().split("\n")[:-1]]

    def _span(self, function: int) -> tuple[int, int]:
        node = self.nodes[function]
        keyword, end = self._token_at[node.start] - 1, self._token_at[self.nodes[node.link].start]
        return self.tokens[keyword].start, self.tokens[end].stop

    def _kernel(self, at: int) -> Kernel:
        start, stop = self._span(at)
        device, before = "", at - 1
        while before in self.nodes:
            node, outer = self.nodes[before], self.nodes.get(before - 1)
            if outer and (outer.kind, outer.text, outer.size) == ("Attribute", "device", 1):
                device = f"@device({node.text})"
            elif node.kind != "Attribute":
                break
            before -= 1
        return Kernel(self.nodes[at].text, at, start, stop, self.text[start:stop].decode(), device)

    def check(self) -> None:
        self.compiler.compile(self.request.changed(aim="run", emit="check"))

    def reach(self, kernel: Kernel) -> Reach:
        """Raises CompileError if a name is unknown."""
        meanings = {int(row[0]): row[2:] for row in self._dump("names", 5)}
        found, pending = Reach({kernel.node}, set(), set()), [kernel.node]
        for function in pending:
            body = range(function, self.nodes[function].link)
            for name, meaning, *referent in filter(None, map(meanings.get, body)):
                number = "".join(referent).rpartition(":")[2]
                target = self.nodes.get(int(number)) if number.isdecimal() else None
                is_here = target is not None and target.text == name
                if meaning == "Builtin":
                    found.builtins.add(name)
                elif meaning == "Variable" and not (is_here and int(number) in body):
                    found.variables.add(name)
                elif target and is_here and meaning != "Variable" and int(number) not in found.declarations:
                    found.declarations.add(int(number))
                    pending += [int(number)] * (target.kind == "Function" and target.link > 0)
        return found

    def context(self, kernel: Kernel) -> str:
        """The functions and constants of this file that it uses."""
        parts = []
        for at in sorted(self.reach(kernel).declarations - {kernel.node}):
            node = self.nodes[at]
            if node.kind == "Function" and node.link:
                parts.append(self.text[slice(*self._span(at))].decode())
            elif node.kind == "Let":
                sign = "-" * (self.nodes[at - 1].kind == "Negate")
                parts.append(f"let {node.text} = {sign}{self.nodes[at - 1 - len(sign)].text}")
        return "\n".join(parts)

    def numbers(self, kernel: Kernel) -> set[float]:
        """The literals in it and in what it uses, at which its behaviour may change."""
        found: set[float] = set()
        for at in self.reach(kernel).declarations:
            nodes = range(at, self.nodes[at].link) if self.nodes[at].kind == "Function" else range(max(at - 2, 1), at)
            for node in (own for own in map(self.nodes.__getitem__, nodes) if own.kind in ("Int", "Float")):
                is_based = node.text.lower().startswith(("0x", "0b", "0o"))
                found.add(int(node.text, 0) if is_based else int(node.text) if node.kind == "Int" else float(node.text))
        return found

    def with_rewrite(self, kernel: Kernel, reply: str) -> tuple[Source, Kernel]:
        """The file with the reply's kernel in this one's place, and that kernel. Raises Refused."""
        try:
            rewrite = _lone_kernel(self.compiler, reply)
            line_end = "\r\n" if self.text.partition(b"\n")[0].endswith(b"\r") else "\n"
            text = rewrite.text.replace("\n", line_end).encode()
            if (rewrite.name, _header(rewrite)) != (kernel.name, _header(kernel)):
                raise Refused(f"its first line must stay `kernel {kernel.signature.text}`")
            changed = Source(self.compiler, self.request, self.text[: kernel.start] + text + self.text[kernel.stop :])
            span = kernel.start, kernel.start + len(text)
            if not (placed := next((own for own in changed.kernels if (own.start, own.stop) == span), None)):
                raise Refused("it does not take the place of the kernel alone")
            changed.check()
        except CompileError as error:
            mistakes = [message for *_, message in error.diagnostics] or [str(error)]
            raise Refused(f"it does not compile: {mistakes[0]}") from None
        if self._words(kernel) == changed._words(placed):
            raise Refused("it is the same kernel")
        _require_same_reach(self.reach(kernel), changed.reach(placed))
        return changed, placed

    def _words(self, kernel: Kernel) -> list[str]:
        return [token.text for token in self.tokens if kernel.start <= token.start < kernel.stop]


def _lone_kernel(compiler: Compiler, reply: str) -> Kernel:
    blocks = [block for block in _FENCED.findall(reply) if "kernel" in block]
    text = (blocks[0] if blocks else reply).replace("\r\n", "\n")
    if len(text) > _LONGEST_REWRITE:
        raise Refused(f"it is longer than {_LONGEST_REWRITE} characters")
    if not text.replace("\n", "").replace("\t", "").isprintable():
        raise Refused("it has a character that a diff would not show")
    formatted = format_source(text, "<rewrite>").encode()
    alone = Source(compiler, Request("<rewrite>"), checked_source("<rewrite>", formatted))
    if not alone.kernels or (alone.kernels[0].node, alone.nodes[1].link) != (1, len(alone.nodes)):
        raise Refused("it must be one kernel, with nothing before or after it")
    if any(node.kind in _DECLARATIONS for at, node in alone.nodes.items() if at > 1):
        raise Refused("a kernel must not declare or import anything")
    return alone.kernels[0]


def _header(kernel: Kernel) -> list[str]:
    """Defaults count, since they are evaluated outside the kernel."""
    parts = [*(own.text for own in kernel.signature.parameters), kernel.signature.result]
    return ["".join(part.split()) if '"' not in part else part for part in parts]


def _require_same_reach(old: Reach, new: Reach) -> None:
    """Trials can show neither: a global has one value in all of them, and a race may go the right way."""
    if old.variables != new.variables:
        raise Refused(f"it must use the same global variables: {', '.join(sorted(old.variables)) or 'none'}")
    for what, uses in (("atomic", "atomics"), ("barrier", "barriers")):
        had, has = (any(name.startswith(what) for name in own.builtins) for own in (old, new))
        if had and not has and (what == "atomic" or "shared_array" in new.builtins):
            raise Refused(f"it drops the {uses}, so its threads may race")
