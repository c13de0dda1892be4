"""`python -m benchmarks.generate SIZE OUT`: writes a valid, fully annotated program of exactly that size.

The top level reaches every function, and prints a checksum. Unless the shape says otherwise, the call graph is a tree
of fan-out 2 to 6 with more calls to shared leaves, so a run takes time in proportion to the size.
"""

import argparse
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.statements import ROLES, Statements, new_name, roles_in

SMALLEST = 1024
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20}
_SECTION = 24  # declarations that share one struct and one enum
_NESTING = 190
_CHAIN_RUN = 2000  # calls of a chain that really run, well short of the end of the stack
_FRAME = 600  # bytes that are enough for a function's header, declarations and return, and for a call of it
_RESULTS = {"u32": "{a}", "int": "int({a} >> 3)", "float": "float({a} & 0xFFFF) * 0.5"}
_TOP_LEVEL = "var checksum: u32 = 1\n{}print(checksum)\n"


@dataclass(frozen=True)
class _Function:
    name: str
    parameters: list[str]  # roles, but for `a`, which is always the first
    result: str
    types: dict[str, str]

    def call(self, seed: str = "{a}", types: dict[str, str] | None = None) -> str:
        """An expression of type u32. A caller that gives its types passes on its own variables where they fit."""
        arguments = [seed]
        for role in self.parameters:
            fits = types is self.types or (types and role not in ("record", "kind"))
            arguments.append(f"{{{role}}}" if fits else ROLES[role][1].format(a=seed, **self.types))
        text = f"{self.name}({', '.join(arguments)})"
        return text if self.result == "u32" else f"u32({text})"


class _Program:
    def __init__(self, size: int, seed: int, comments: bool = True) -> None:
        self.random = random.Random(seed)
        self.statements = Statements(self.random, min(size // 32, 8000), comments)
        self.names = sorted({new_name(self.random) for _ in range(min(size // 8, 20_000))})
        self.size = size
        self.room = size - len(_TOP_LEVEL)
        self.count = 0
        self.pieces: list[str] = []
        self.uncalled: dict[str, str] = {}  # by function, the line of the top level that will call it
        self.declare_types()

    def add(self, text: str) -> None:
        self.pieces.append(text)
        self.room -= len(text)

    def new_global(self) -> str:
        self.count += 1
        return f"{self.random.choice(self.names)}_{self.count}"

    def declare_types(self) -> None:
        struct, enum = (self.new_global().title().replace("_", "") for _ in range(2))
        first, second, third, *members = self.random.sample(self.names, 7)
        members = [member.upper() for member in members]
        self.types = {"Struct": struct, "Enum": enum, "f0": first, "f1": second, "f2": third}
        self.types |= {f"m{at}": f"{enum}.{member}" for at, member in enumerate(members)}
        self.add(f"struct {struct}({first}: u32, {second}: int, {third}: float)\n")
        self.add(f"enum {enum}({', '.join(members)})\n\n")

    def new_variables(self) -> dict[str, str]:
        """What fills the holes of one function."""
        holes = [*ROLES, "t", "i", "j", "k", "w"]
        names = dict(zip(holes, self.random.sample(self.names, len(holes)), strict=True))
        return names | self.types | {"K": str(self.random.getrandbits(20) | 1)}

    def new_kernel(self) -> tuple[str, str]:
        """A declaration, and a statement that launches it."""
        name = self.new_global()
        body = "".join(self.random.choices(self.statements.for_kernels, k=self.random.randint(1, 5)))
        text = (
            f"kernel {name}({{items}}: [u32], {{w}}: u32) -> u32\n  var {{a}}: u32 = {{items}}[thread_id()] ^ {{w}}\n"
        )
        text += f"{_declarations(body, ['items'])}{body}  return {{a}}\nend\n\n"
        launch = f"  {{items}} = {name}({{items}}, {{a}})\n  {{a}} += {{items}}[3]\n"
        return text.format_map(self.new_variables()), launch

    def add_function(
        self, body: str, callees: Sequence[_Function] = (), before: str = "", variables: dict[str, str] | None = None
    ) -> _Function | None:
        """None if it does not fit."""
        parameters = self.random.sample(list(ROLES)[1:], self.random.randint(0, 3))
        made = _Function(self.new_global(), parameters, self.random.choice(["u32", *_RESULTS]), self.types)
        header = ", ".join(f"{{{role}}}: {ROLES[role][0]}" for role in ["a", *parameters])
        text = f"fn {made.name}({header}) -> {made.result}\n{_declarations(body, parameters)}{body}"
        text = before + f"{text}  return {_RESULTS[made.result]}\nend\n\n".format_map(variables or self.new_variables())
        line = f"checksum = checksum * 31 + {made.call('checksum')}\n"
        if len(text) + len(line) > self.room:
            return None
        self.add(text)
        self.uncalled[made.name] = line
        self.room += sum(len(self.uncalled.pop(callee.name)) for callee in callees) - len(line)
        return made

    def filled(self, step: Callable[[], object] = lambda: None) -> str:
        """Takes steps until many have failed: one may fail by chance, when a shorter function would still fit."""
        failures = 0
        while failures < 30:
            failures += not step()
        return ("".join(self.pieces) + _TOP_LEVEL.format("".join(self.uncalled.values()))).ljust(self.size)


def _declarations(body: str, parameters: list[str]) -> str:
    roles = [role for role in roles_in(body) if role not in parameters]
    return "".join(f"  var {{{role}}}: {ROLES[role][0]} = {ROLES[role][1]}\n" for role in roles)


def _varied(size: int, seed: int, comments: bool = True) -> str:
    program = _Program(size, seed, comments)
    chooser = program.random
    leaves: list[_Function] = []
    waiting: list[list[_Function]] = [[] for _ in range(64)]  # for a caller, by height in the call graph

    def grow() -> _Function | None:
        """Adds a caller if enough functions of one height have gathered, or else a leaf."""
        fan_out = chooser.randint(2, 6)
        height = next((at + 1 for at, level in enumerate(waiting) if len(level) >= fan_out), 0)
        if program.count % _SECTION == 0 and program.room > 2000:
            program.declare_types()
        body = chooser.choices(program.statements.pool, k=int(chooser.lognormvariate(1.2, 0.8)) + 1)
        callees = waiting[height - 1] if height else []
        shared = chooser.choices(leaves, k=chooser.randint(0, 2)) if height else []
        body += [f"  {{a}} += {callee.call(types=program.types)}\n" for callee in callees + shared]
        kernel, launch = program.new_kernel() if chooser.random() < 0.02 else ("", "")
        body.append(launch)
        chooser.shuffle(body)
        if made := program.add_function("".join(body), callees, kernel):
            callees.clear()
            waiting[height].append(made)
            if not height:
                leaves.append(made)
        return made

    return program.filled(grow)


def _giant_line(size: int, seed: int) -> str:
    return _varied(size, seed, comments=False).replace("\n", " ")


def _giant_function(size: int, seed: int) -> str:
    program = _Program(size, seed)
    body, variables, room = [], program.new_variables(), program.room
    while room > _FRAME:
        body.append(program.random.choice(program.statements.pool))
        room -= len(body[-1].format_map(variables))
    while not program.add_function("".join(body), variables=variables):
        body.pop()
    return program.filled()


def _nested(size: int, seed: int) -> str:
    """Each function is a tower of blocks with a tower of brackets on top, both nearly at the language's limit."""
    program = _Program(size, seed)
    openings = ["if {a} != {K}\n", "for {i} in range(1)\n", "if {n} < 0\n{a} += 1\nelse\n"]

    def tower() -> _Function | None:
        depth = min(_NESTING, program.room // 120)
        blocks = "".join(f"{opening}{{a}} += {{a}} << 5\n" for opening in program.random.choices(openings, k=depth))
        brackets = "".join(f"({{a}} {operator} " for operator in program.random.choices("+^-", k=depth // 2))
        return program.add_function(f"{blocks}{{a}} += {brackets}{{K}}{')' * (depth // 2)}\n" + "end\n" * depth)

    return program.filled(tower)


def _chain(size: int, seed: int) -> str:
    """Each function calls the one before it. A count stops the run before the stack would."""
    program = _Program(size, seed)
    program.add("var depth: int = 0\n\n")
    last: list[_Function] = []

    def link() -> _Function | None:
        body = program.random.choice(program.statements.pool)
        for callee in last:
            body += f"  depth += 1\n  if depth < {_CHAIN_RUN}\n    {{a}} ^= {callee.call(types=program.types)}\n  end\n"
        if made := program.add_function(body, last):
            last[:] = [made]
        return made

    return program.filled(link)


SHAPES: dict[str, Callable[[int, int], str]] = {
    "varied": _varied,
    "function": _giant_function,
    "line": _giant_line,
    "nesting": _nested,
    "chain": _chain,
}


def generate(size: int, shape: str = "varied", seed: int = 0) -> str:
    """ASCII text of exactly `size` bytes, which must be at least SMALLEST."""
    return SHAPES[shape](size, seed)


def parse_size(text: str) -> int:
    """Such as 4096, 64K or 256M."""
    found = re.fullmatch(r"(\d+)([KM]?)", text.upper())
    if not found or (size := int(found[1]) * _UNITS[found[2]]) < SMALLEST:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size of at least 1K, such as 4096, 64K or 256M")
    return size


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generate", description="Writes a valid program.")
    parser.add_argument("size", type=parse_size, help="such as 4096, 64K or 256M")
    parser.add_argument("out", type=Path, help="the file to write")
    parser.add_argument("--shape", choices=SHAPES, default="varied")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.out.write_bytes(generate(arguments.size, arguments.shape, arguments.seed).encode())


if __name__ == "__main__":
    main()
