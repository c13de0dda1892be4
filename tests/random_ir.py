"""Random functions in the notation of wasm_harness.py, rich in what the optimiser looks for.

Each takes two numbers and an object, and gives a number. It ends soon, and touches only the object's header, its
eight elements and two globals.
"""

import itertools
import random

GLOBALS = 4096
EDGES = [0, 0, 1, 1, 2, 3, 4, 7, 8, 255, -1, -2, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**62, 2**63 - 1, -(2**63)]
ARITHMETIC = ["Add", "Add", "Subtract", "Multiply", "And", "And", "Or", "Xor"]
SHIFTS = ["ShiftLeft", "ShiftRight", "ShiftRightUnsigned"]
COMPARISONS = ["Equal", "NotEqual", "Less", "Less", "LessEqual", "LessUnsigned", "LessEqualUnsigned"]
VARIABLES = {"I64": [0, 1, 2], "I32": [3], "Bool": [4, 5]}


class _Function:
    def __init__(self, rng, callees, sites):
        self.rng, self.callees, self.sites = rng, callees, sites
        self.lines = ["x = Param #0", "y = Param #1", "o = Param.Ref #2"]
        self.values = [("I64", "x"), ("I64", "y")]
        self.regions = []
        self.counters = itertools.count(6)
        for kind, numbers in VARIABLES.items():
            self.lines += [f"Set.{kind} {self.leaf(kind)} #{number}" for number in numbers]
        self.statements(rng.randint(1, 6))
        total = "0"
        for number in VARIABLES["I64"]:
            total = self.define(
                "I64", "Add", self.define("I64", "Multiply", total, 31), self.define("I64", "Get", f"#{number}")
            )
        self.lines.append(f"Return {total}")

    def define(self, kind, op, *operands):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {op}.{kind} {' '.join(map(str, operands))}")
        self.values.append((kind, name))
        return name

    def site(self):
        return f"@{next(self.sites)}"

    def leaf(self, kind):
        earlier = [name for own, name in self.values if own == kind]
        if earlier and self.rng.random() < 0.65:
            return self.rng.choice(earlier[-4:] + earlier[:2])
        return f"{self.rng.choice([0, 1] if kind == 'Bool' else EDGES[: self.rng.choice([9, 99])])}:{kind}"

    def place(self):
        """The first two operands of an access to a word, and its aux."""
        rng = self.rng
        match rng.randrange(4):
            case 0:
                return "_", "_", f"#Heap,8,{GLOBALS + rng.choice([0, 8])}"
            case 1:
                return "o", "_", f"#Heap,8,{rng.choice([16, 24])}"
            case 2:
                return self.define("I64", "Add", "o", self.define("I64", "And", self.leaf("I64"), 8)), "_", "#Heap,8,16"
        index = self.define("I64", "And", self.leaf("I64"), rng.choice([1, 7]))
        return self.define("I64", "Load", "o _ #Heap,8,8"), index, "#Heap,8,0"

    def value(self, kind, depth=2):
        rng, roll = self.rng, self.rng.random()

        def operand(wanted=kind):
            return self.value(wanted, depth - 1)

        if depth == 0 or roll < 0.15:
            return (
                self.define(kind, "Get", f"#{rng.choice(VARIABLES[kind])}") if rng.random() < 0.3 else self.leaf(kind)
            )
        if roll < 0.2:
            return self.define(kind, "Select", operand("Bool"), operand(), operand())
        if kind == "Bool":
            if roll < 0.3:
                return self.define(kind, "Not", operand())
            if roll < 0.4:
                return self.define(kind, rng.choice(["And", "Or", "Xor"]), operand(), operand())
            compared = rng.choice(["I64", "I64", "I32"])
            return self.define(kind, rng.choice(COMPARISONS), operand(compared), operand(compared))
        if roll < 0.35:
            return self.define(kind, rng.choice(["Convert", "ConvertUnsigned"]), operand(rng.choice(list(VARIABLES))))
        if roll < 0.45:
            return self.define(kind, rng.choice(SHIFTS), operand(), f"{rng.choice([0, 1, 16, 31])}:{kind}")
        if roll < 0.5:
            divisor = self.define(kind, "Add", self.define(kind, "And", operand(), f"7:{kind}"), f"1:{kind}")
            return self.define(
                kind, rng.choice(["Quotient", "QuotientUnsigned", "RemainderUnsigned"]), operand(), divisor
            )
        if kind == "I64" and roll < 0.62:
            return self.define(
                kind, rng.choice(["Add", "Subtract", "Multiply"]) + "Checked", operand(), operand(), self.site()
            )
        if kind == "I64" and roll < 0.72:
            return self.define(kind, "Load", *self.place())
        if kind == "I64" and roll < 0.8 and self.callees:
            return self.define(kind, "Call", operand(), operand(), "o", f"#{rng.choice(self.callees)}", self.site())
        return self.define(kind, rng.choice(ARITHMETIC), operand(), operand())

    def statements(self, count):
        for _ in range(count):
            self.statement()

    def region(self, opener, body=None):
        visible = len(self.values)
        self.lines.append(opener)
        self.regions.append(opener.split()[0])
        (body or (lambda: self.statements(self.rng.randint(1, 3))))()
        self.regions.pop()
        del self.values[visible:]

    def assign(self, kind, number, depth=2):
        self.lines.append(f"Set.{kind} {self.value(kind, depth)} #{number}")

    def statement(self):
        rng = self.rng
        roll = rng.random() * (1 if len(self.regions) < 3 else 0.55)
        kind = rng.choice(["I64", "I64", "I32", "Bool"])
        number = rng.choice(VARIABLES[kind])
        if roll < 0.25:
            self.assign(kind, number)
        elif roll < 0.37:
            value = self.value("I64")
            a, b, aux = self.place()
            self.lines.append(f"Store {a} {b} {value} {aux}")
        elif roll < 0.42:
            self.lines.append(f"Bounds {self.value('I64', 1)} {self.value('I64', 1)} {self.site()}")
        elif roll < 0.45:
            self.lines.append(f"Check {self.value('Bool')} {self.leaf('I64')} #Shift {self.site()}")
        elif roll < 0.55:
            self.region(f"If {self.value('Bool')}", self.jump)
            self.lines.append("End")
        elif roll < 0.82:
            arm = None if roll < 0.7 else lambda: self.assign(kind, number, 1)
            self.region(f"If {self.value('Bool')} #{rng.choice([0, 0, 0, 1, 2])}", arm)
            if rng.random() < 0.6:
                self.region("Else", rng.choice([arm, arm, arm, self.jump]))
            self.lines.append("End")
        elif roll < 0.86:
            self.region("Once")
            self.lines.append("End")
        else:
            self.loop()

    def jump(self):
        self.statements(self.rng.randint(0, 1) * (len(self.regions) < 4))
        left = [region for region in self.regions if region in ("Loop", "Once")]
        jumps = [f"Return {self.leaf('I64')}", *["Break"] * 2 * bool(left), *["Continue"] * (left[-1:] == ["Loop"])]
        self.lines.append(self.rng.choice(jumps))

    def loop(self):
        rng, counter = self.rng, next(self.counters)
        start = rng.choice(["0", "0", "1", "-1", self.define("I64", "ShiftRight", self.leaf("I64"), 62)])
        stop = self.define("I64", "And", self.leaf("I64"), 3)
        self.lines.append(f"Set.I64 {start} #{counter}")

        def body():
            index = self.define("I64", "Get", f"#{counter}")
            self.lines.append(f"If {self.define('Bool', 'Not', self.define('Bool', 'Less', index, stop))}; Break; End")
            self.lines.append(
                f"Set.I64 {self.define('I64', 'Add', index, rng.choice([1, 1, 2]))} #{counter}; Interrupt"
            )
            if rng.random() < 0.3:
                self.lines.append(f"Bounds {rng.choice([index, 'x', 'y'])} {rng.choice([stop, 'x', 3])} {self.site()}")
            self.statements(rng.randint(1, 3))

        self.region("Loop", body)
        self.lines.append("End")


def random_functions(seed, count):
    """Text for functions f0, f1, ... In each group of four, the later ones may call the earlier."""
    rng, sites, text = random.Random(seed), itertools.count(1), []
    for number in range(count):
        callees = [f"f{callee}" for callee in range(number - number % 4, number)]
        text.append(f"Host f{number} I64 EXPORTED {rng.choice(['', 'ALWAYS_INLINE'])}")
        text += _Function(rng, callees, sites).lines
    return "\n".join(text)
