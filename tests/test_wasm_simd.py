"""The SIMD form of an entry must do just what its scalar form does, which is all that runs for a lone thread."""

import json
import random

import numpy as np
import pytest
from wasm_harness import ARGUMENTS, DATA, IMPORTS, RUNTIME, WORKER, Machine, emit, run_natively

from octoflow.engine import compile_module

THREADS = 70
WIDTHS = {"Bool": 1, "I32": 4, "I64": 8, "F32": 4, "F64": 8}
INTEGERS, FLOATS = ("I32", "I64"), ("F32", "F64")
# In the argument block: the result's address, the length of every array, and an input and an output of each kind.
RESULT, LENGTH = 96, 104
INPUTS = {kind: 112 + 8 * n for n, kind in enumerate(WIDTHS)}
OUTPUTS = {kind: 192 + 8 * n for n, kind in enumerate(WIDTHS)}
ARRAYS = {offset: DATA + 1024 * n for n, offset in enumerate([RESULT, *INPUTS.values(), *OUTPUTS.values()])}


class RandomKernel:
    """Writes an entry with branches, loops, early returns, checks and stores."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.values, self.variables, self.count = [], [], [], 0
        self.result = self.random.choice(list(WIDTHS))
        self.thread = self.define("Thread", "I64")
        self.length = self.define("Argument", "I64", f"#{LENGTH}")
        for kind in WIDTHS:
            self.load(kind, self.thread)
        self.lines += [f"ballast = Sqrt.F64 {self.values[-1][0]}"] * 500  # so that SIMD pays
        self.block(0, jumps=[])
        for variable in self.variables[-4:]:
            self.store(OUTPUTS[variable[1]], variable[1], self.define("Get", variable[1], f"#{variable[0]}"))
        self.finish()

    def define(self, op, kind, *operands):
        self.count += 1
        self.lines.append(f"v{self.count} = {op}.{kind} {' '.join(operands)}")
        self.values.append((f"v{self.count}", kind))
        return f"v{self.count}"

    def pick(self, kind):
        if self.random.random() < 0.15:
            number = self.random.randint(0, 1) if kind == "Bool" else self.random.randint(-4, 9)
            return f"{number}{'.5' * (kind in FLOATS)}:{kind}"
        return self.random.choice([name for name, own in self.values if own == kind][-6:])

    def load(self, kind, index, arrays=INPUTS):
        self.lines.append(f"array = Argument #{arrays[kind]}; Bounds {index} {self.length} @{self.count}")
        self.define("Load", kind, "array", index, f"#Heap,{WIDTHS[kind]},0")

    def store(self, offset, kind, value):
        if kind in FLOATS:  # the sign and payload of a NaN are not defined
            value = self.define("Select", kind, self.define("Equal", "Bool", value, value), value, f"0.0:{kind}")
        self.lines.append(f"array = Argument #{offset}; Store array {self.thread} {value} #Heap,{WIDTHS[kind]},0")

    def finish(self):
        self.store(RESULT, self.result, self.pick(self.result))
        self.lines.append("Return")

    def compute(self):
        choose, pick, define = self.random.choice, self.pick, self.define
        whole, real, number, kind = choose(INTEGERS), choose(FLOATS), choose(INTEGERS + FLOATS), choose(list(WIDTHS))
        match self.random.randrange(14):
            case 0:
                define(choose(["Add", "Subtract", "Multiply"]), number, pick(number), pick(number))
            case 1:
                define(choose(["And", "Or", "Xor"]), kind := choose([whole, "Bool"]), pick(kind), pick(kind))
            case 2:
                count = define("And", whole, pick(whole), f"15:{whole}")
                define(choose(["ShiftLeft", "ShiftRight", "ShiftRightUnsigned"]), whole, pick(whole), count)
            case 3:
                define(choose(["Equal", "NotEqual", "Less", "LessEqual"]), "Bool", pick(number), pick(number))
            case 4:
                define(
                    "Not",
                    "Bool",
                    define(choose(["LessUnsigned", "LessEqualUnsigned"]), "Bool", pick(whole), pick(whole)),
                )
            case 5:
                define("Divide", real, pick(real), define(choose(["Negate", "Abs", "Floor", "Ceil"]), real, pick(real)))
            case 6 | 7:
                define(choose(["Convert", "ConvertUnsigned"]), number, pick(kind))
            case 8:
                define("Select", kind, pick("Bool"), pick(kind), pick(kind))
            case 9:
                divisor = define("Add", whole, define("And", whole, pick(whole), f"15:{whole}"), f"1:{whole}")
                define(choose(["Quotient", "QuotientUnsigned", "RemainderUnsigned"]), whole, pick(whole), divisor)
            case 10:
                define(choose(["AddChecked", "SubtractChecked", "MultiplyChecked"]), "I64", pick("I64"), pick("I64"))
            case 11:
                self.load(kind, define("And", "I64", pick("I64"), "31"))
            case 12:
                self.load(kind, define("AddChecked", "I64", self.thread, choose("0012")))
            case _:
                self.load(kind, self.thread, choose([INPUTS] * 5 + [OUTPUTS]))

    def region(self, opening, depth, **context):
        known, variables = len(self.values), len(self.variables)
        self.lines.append(opening)
        self.block(depth + 1, **context)
        del self.values[known:], self.variables[variables:]

    def new_variable(self, kind, value):
        self.count += 1
        self.lines.append(f"Set.{kind} {value} #{self.count}")
        return self.count, kind

    def block(self, depth, jumps):
        for _ in range(self.random.randint(1, 5) if depth else 25):
            choice, kind = self.random.randrange(16 if depth < 3 else 12), self.random.choice(list(WIDTHS))
            if choice < 6:
                self.compute()
            elif choice == 6 or not self.variables:
                self.variables.append(self.new_variable(kind, self.pick(kind)))
            elif choice < 11:
                number, kind = self.random.choice(self.variables)
                self.define("Get", kind, f"#{number}")
                self.compute()
                self.lines.append(f"Set.{kind} {self.pick(kind)} #{number}")
            elif choice == 11 and not jumps:
                self.store(OUTPUTS[kind], kind, self.pick(kind))
            elif choice < 14 and depth < 3:
                self.region(f"If {self.pick('Bool')}", depth, jumps=jumps)
                if self.random.random() < 0.5:
                    self.region("Else", depth, jumps=jumps)
                self.lines.append("End")
            elif choice == 14:
                self.region("Once", depth, jumps=["Break"])
                self.lines.append("End")
            elif choice == 15:
                self.loop(depth)
        if jumps and self.random.random() < 0.5:
            self.lines.append(self.random.choice(jumps))
        elif depth and self.random.random() < 0.15:
            self.finish()

    def loop(self, depth):
        counter, _ = self.new_variable("I64", self.define("And", "I64", self.pick("I64"), "3"))
        self.count += 1
        kind = self.random.choice(list(WIDTHS))
        last = self.count
        step = f"left = Get #{counter}; less = Subtract left 1; Set.I64 less #{counter}; seen = Convert.F64 left"
        step += f"; Set.{kind} {'seen' if kind == 'F64' else self.pick(kind)} #{last}"
        opening = f"Loop; {step}; done = Equal.Bool left 0; If done; Break; End"
        self.region(opening, depth, jumps=["Break", "Continue"])
        self.lines.append("End")
        self.variables.append((last, kind))


def fill(machine, seed, length):
    numbers = np.random.default_rng(seed)
    wild = numbers.random(128) < 0.02
    inputs = {
        "Bool": numbers.integers(0, 2, 128, np.uint8),
        "I32": np.where(wild, -(2**31), numbers.integers(-50, 50, 128)).astype(np.int32),
        "I64": np.where(wild, numbers.integers(-(2**63), 2**63, 128), numbers.integers(-50, 50, 128)),
        "F32": numbers.normal(0, 20, 128).astype(np.float32),
        "F64": np.where(wild, np.nan, numbers.normal(0, 20, 128)),
    }
    machine.words[DATA // 8 :][:2048] = 0
    for kind, values in inputs.items():
        machine.memory.view[ARRAYS[INPUTS[kind]] :][: values.nbytes] = values.tobytes()
    for offset, word in (ARRAYS | {LENGTH: length}).items():
        machine.put(ARGUMENTS + offset, word)
    machine.put(WORKER, ARGUMENTS)


def outcome(machine, slot, run):
    """The fault if there is one, and the bytes of the arrays. After a fault nobody sees the result."""
    for first in range(0, THREADS, run):
        if machine.call("call_entry", slot, WORKER, first, first + run):
            return machine.fault(), bytes(machine.memory.view[DATA + 1024 : DATA + 16384])
    return None, bytes(machine.memory.view[DATA : DATA + 16384])


def link(kernels):
    wasm = emit(IMPORTS + "".join(f"\nEntry k{n} Void slot={n + 1}\n{body}" for n, body in enumerate(kernels)), 1)
    return Machine(compile_module(emit(RUNTIME)), compile_module(wasm)), wasm.count(b".simd")


def test_random_kernels_agree_with_their_scalar_form():
    seeds = range(40)
    machine, vectorised = link(["\n".join(RandomKernel(seed).lines) for seed in seeds])
    assert vectorised > len(seeds) // 2
    for slot, seed in enumerate(seeds, 1):
        for length in (THREADS + 2, THREADS + 9, THREADS - 3):
            outcomes = []
            for run in (1, THREADS):
                fill(machine, [seed, length], length)
                outcomes.append(outcome(machine, slot, run))
            assert outcomes[0] == outcomes[1], seed


def test_four_threads_run_in_step():
    # Each thread adds 1 to its left neighbour's number, so the race shows who ran together.
    step = "x = Load a t #Heap,8,0; y = Add x 1; Store a t y #Heap,8,8"
    machine, _ = link([f"t = Thread; a = Argument #{OUTPUTS['I64']}; {step}; Return"])
    fill(machine, 0, THREADS)
    assert machine.call("call_entry", 1, WORKER, 0, 10) == 0
    assert machine.words[ARRAYS[OUTPUTS["I64"]] // 8 :][1:11].tolist() == [1, 1, 1, 1, 2, 1, 1, 1, 2, 3]


def test_a_thread_reads_what_it_stored():
    steps = "Store a t t #Heap,8,0; x = Load a t #Heap,8,0; y = Add x x; Store a t y #Heap,8,0"
    machine, vectorised = link([f"t = Thread; a = Argument #{OUTPUTS['I64']}; {steps}; Return"])
    fill(machine, 0, THREADS)
    assert (vectorised, machine.call("call_entry", 1, WORKER, 0, 10)) == (1, 0)
    assert machine.words[ARRAYS[OUTPUTS["I64"]] // 8 :][:10].tolist() == list(range(0, 20, 2))


@pytest.mark.parametrize(
    ("position", "grid"),
    [
        ("thread_id()", "8"),
        ("thread_id(0)", "8"),
        ("thread_id(0) * 4 + thread_id(1)", "[2, 4]"),
        ("(thread_id(0) + thread_id(1)) * 4 + thread_id(2)", "[1, 2, 4]"),
    ],
)
def test_compiled_kernels_run_in_groups(position, grid):
    source = f"""
        kernel race(a: [float])
          let i = {position}
          a[i + 1] = a[i] + 1
        end
        let a = array_new(9, 0.0)
        race(a, grid={grid})
        print(a)
    """
    assert run_natively(source) == "[0, 1, 1, 1, 1, 2, 1, 1, 1]\n"


@pytest.mark.parametrize(("target", "series"), [("array_new(len(a), 0.0)", 16), ("clone(a)", 11), ("a", 12)])
def test_stores_in_loops_leave_what_lone_threads_would(target, series):
    source = f"""
        kernel down(a: [float], b: [float], series: int, rows: int)
          let column = (thread_id() >> 2) * 4 + (thread_id() & 3)
          var level = 0.0
          for row in range(rows)
            level += sqrt(a[row * series + column])
            if level > 3
              b[row * series + column] = level
            end
          end
          level += a[len(a) + (if column == 6 then 0 else -1)]
        end
        let a = float(range({series * 5}))
        let b = {target}
        print(try(down(a, b, {series}, 5, grid={series})).ok)
        print(b)
    """
    ok, printed = run_natively(source).splitlines()
    a = np.arange(series * 5.0).reshape(5, series)
    levels = np.cumsum(np.sqrt(a), axis=0)
    expected = np.where(levels > 3, levels, 0 if target.startswith("array_new") else a)
    assert ok == "false"
    assert np.array_equal(np.reshape(json.loads(printed), a.shape)[:, :7], expected[:, :7])
