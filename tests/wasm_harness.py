"""Hand-written IR, emitted as Wasm by the compiler under stage 0.

A function starts with `Role name Result [FLAG | slot=N | locals=N]...`, and `;` or a new line parts its instructions:
`[name =] Op[.Kind] operand... [#aux] [@site[/via]]`. An operand is a name, `_` for none, or a constant such as `7`
(I64), `7:I32` or `1.5`. `aux` is a number, a function, a Hint, a Fault, or `Memory,bytes,offset[,Update]`.
"""

import re
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from stdlib_harness import evaluate

from octoflow.compiler import Compiler, Request
from octoflow.engine import PAGE_SIZE, Linker, Memory
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.run import run_unit
from octoflow.services import Bridge

ROOT = Path(__file__).parent.parent
SOURCE = (ROOT / "selfhost/ir/ir.flow").read_text() + (ROOT / "stdlib/abi.flow").read_text()
ENUMS = {
    name: re.findall(r"\w+", members)
    for name, members in re.findall(r"enum (\w+)\((.*?)\)", re.sub("//.*", "", SOURCE), re.DOTALL)
}
CONSTANTS = {name: int(value, 0) for name, value in re.findall(r"let (\w+)(?:: \w+)? = (\d\w*)", SOURCE)}
STATIC_BASE = 65536
STACK, WORKER, ARGUMENTS, DATA, SAVED, SHARED = (n << 17 for n in range(1, 7))

# Both tell the host of their `sp`, so that it can look at the stack as a collector would.
RUNTIME = """
Host fail_check Void RAW EXPORTED
  f = Param.I32 #0; x = Param #1; y = Param #2; top = StackTop; wide = Convert f; r = CallHost top wide x y; Throw
Host poll Void RAW EXPORTED
  top = StackTop; r = CallHost top 0 0 0; Return
Host call_entry I64 RAW EXPORTED
  slot = Param #0; w = Param #1; first = Param #2; stop = Param #3; r = CallSlot slot w first stop; Return r
"""
IMPORTS = "Import fail_check Void RAW; f = Param.I32 #0; x = Param #1; y = Param #2; Import poll Void RAW"

SETUP = f"""
use "{ROOT}/selfhost/ir/ir"
use "{ROOT}/selfhost/ir/cuts"
use "{ROOT}/selfhost/ir/verify"
use "{ROOT}/selfhost/wasm/emit"
fn column(rows, n) -> [u32]  return u32(map_each(rows, fn(row) row[n] end))  end
let ops = array_new(0, Op.Nop)
let kinds = array_new(0, Kind.Void)
let aux = array_new(0, u64(0))
for row in code
  push(ops, Op(row[0]))  push(kinds, Kind(row[1]))  push(aux, u64(row[5]) << 32 | u64(row[6]))
end
let roles = array_new(0, Role.Host)
let results = array_new(0, Kind.Void)
for row in heads
  push(roles, Role(row[2]))  push(results, Kind(row[4]))
end
let labels = Labels(utf8_bytes(join(names, "")), [0])
for name in names
  push(labels.start, last(labels.start) + len(name))
end
let unit = Unit(
  Code(ops, kinds, column(code, 2), column(code, 3), column(code, 4), aux, column(code, 7), column(code, 8)),
  Functions(
    column(heads, 0), column(heads, 1), roles, column(heads, 3), results, column(heads, 5), column(heads, 6),
    column(heads, 7), column(heads, 8), column(heads, 9), column(heads, 9),
  ),
  Cuts(array_new(len(heads) + 1, u32(len(heads))), column(heads, 5), column(heads, 5), u32(range(len(heads))), 0),
  labels, statics, {STATIC_BASE}, number, 0, 1,
)
"""


@dataclass
class _Function:
    head: list[str]
    lines: list[str] = field(default_factory=list)


def _constant(text):
    number, _, kind = text.partition(":")
    if re.fullmatch(r"-?\d+", number):
        return kind or "I64", int(number) % (1 << (32 if kind in ("I32", "Bool") else 64))
    return kind or "F64", int.from_bytes(struct.pack("<f" if kind == "F32" else "<d", float(number)), "little")


def _aux(text, names):
    if "," in text:
        memory, width, offset, *update = text.split(",")
        combined = ENUMS["Update"].index(update[0]) if update else 0
        return int(offset) | int(width) << 32 | ENUMS["Memory"].index(memory) << 40 | combined << 48
    found = [members.index(text) for members in (names, ENUMS["Hint"], ENUMS["Fault"]) if text in members]
    return found[0] if found else int(text)


def _assemble(lines, names):
    rows, values = [[0] * 9], {"_": 0}

    def add(op, kind, operands=(), aux=0, site=0, via=0):
        a, b, c = [*operands, 0, 0, 0][:3]
        rows.append([ENUMS["Op"].index(op), ENUMS["Kind"].index(kind), a, b, c, *divmod(aux, 1 << 32), site, via])
        return len(rows) - 1

    def operand(word):
        if word in values:
            return values[word]
        kind, bits = _constant(word)
        return add("Const", kind, aux=bits)

    for line in lines:
        name, _, rest = line.rpartition("=")
        first, *words = rest.split()
        op, _, kind = first.partition(".")
        aux = sum(_aux(word[1:], names) for word in words if word[0] == "#")
        place = [int(part) for word in words if word[0] == "@" for part in word[1:].split("/")]
        operands = [operand(word) for word in words if word[0] not in "#@"]
        if op in ("Call", "CallSlot", "CallHost") or (op == "Atomic" and len(operands) == 4):
            kept = {"CallSlot": 1, "Atomic": 3}.get(op, 0)
            for passed in operands[kept:]:
                add("Pass", "Void", [passed])
            operands = operands[:kept]
        values[name.strip()] = add(op, kind or ("I64" if name else "Void"), operands, aux, *place)
    return rows


def on_unit(expression, text, setup="", number=0, statics=b""):
    """The value of an expression in which `unit` is a unit whose first two functions are `fail_check` and `poll`."""
    functions = []
    for line in filter(None, map(str.strip, re.split("[;\n]", text))):
        if line.split()[0] in ENUMS["Role"]:
            functions.append(_Function(line.split()))
        else:
            functions[-1].lines.append(line)
    names, code, heads = [function.head[1] for function in functions], [], []
    for function in functions:
        role, _, result, *options = function.head
        settings = {key: int(value) for key, _, value in (option.partition("=") for option in options) if value}
        rows = _assemble(function.lines, names)
        ops = [ENUMS["Op"][row[0]] for row in rows]
        variables = max((row[6] + 1 for row, op in zip(rows, ops, strict=True) if op == "Set"), default=0)
        flags = sum(CONSTANTS[option] for option in options if "=" not in option)
        signature = [ENUMS["Role"].index(role), flags, ENUMS["Kind"].index(result), ops.count("Param")]
        storage = [variables, settings.get("slot", 0), settings.get("locals", 0), 64 * (role == "Entry")]
        heads.append([len(code), len(rows), *signature, *storage])
        code += rows
    given = {"code": code, "heads": heads, "names": names, "statics": statics, "number": number}
    return evaluate(expression, setup=SETUP + setup, **given)


def emit(text, number=0, statics=b""):
    problems, wasm = on_unit("[verify_ir(unit), emit_wasm(unit)]", text, number=number, statics=statics)
    assert problems == []
    return wasm


def run_natively(source):
    """What a program prints, with its kernels on one CPU thread."""
    compiler, output = Compiler("cpu"), []
    unit, bridge = compiler.unit(Request("program.flow", source)), Bridge(Permissions.from_grants([]), [], {})
    run_unit(compiler, unit, bridge, output.append, KernelOptions("cpu", threads=1))
    return b"".join(output).decode()


class Machine:
    def __init__(self, *modules):
        self.memory = Memory.for_units(16)
        self.words = np.frombuffer(self.memory.view[: 16 * PAGE_SIZE], np.int64)
        self.words[CONSTANTS["STACK_LIMIT"] // 8] = WORKER
        self.reports = []
        self.linker = Linker(self.memory, self.report)
        self.runtime, *_ = [self.linker.instantiate(module) for module in modules]
        self.runtime.function("load")()

    def report(self, top, *numbers):
        trace, at = [], top // 8
        while word := int(self.words[at - 1]):
            trace.append(word & 0xFFFFFFFF)
            at -= word >> 32 & 0xFFFFFF
        self.reports.append((numbers, trace, set(self.words[STACK // 8 : top // 8].tolist())))
        return 0

    def call(self, name, *arguments):
        return self.runtime.function(name)(STACK, *arguments)

    def put(self, address, *words):
        self.words[address // 8 :][: len(words)] = words

    def launch(self, slot, values, threads, last=0):
        """Runs an entry, and gives its status and its output."""
        self.put(DATA, *values)
        self.put(ARGUMENTS + CONSTANTS["ARGUMENT_BLOCK_SIZE"], 8)
        self.put(ARGUMENTS + 96, DATA, len(values), last, DATA + 4096)
        self.put(WORKER, ARGUMENTS, 0, 0, SHARED, SAVED)
        return self.call("call_entry", slot, WORKER, 0, threads), self.words[DATA // 8 + 512 :][:threads].tolist()

    def fault(self):
        """The failing thread, then the words at THREAD_FAULT."""
        words = self.words[WORKER // 8 :]
        return [words[CONSTANTS["THREAD_ID"] // 8], *words[CONSTANTS["THREAD_FAULT"] // 8 :][:5]]
