"""Random well-typed statements for generated programs, as `str.format` templates.

A hole names a role, and each function gives the roles names of its own. Every statement keeps these invariants, so any
sequence of them runs without an error: `n` and `m` are in 0..1023, `x` is in [0, 1), `items` has 8 elements, `text` is
short, and loops make a few passes. Each statement feeds `a`, the result, so that little of a program is dead code.
"""

import random

# A role's type, and its first value in terms of `a`.
ROLES = {
    "a": ("u32", ""),
    "b": ("u32", "{a} >> 7"),
    "n": ("int", "int({a} & 1023)"),
    "m": ("int", "int({a} % 97)"),
    "x": ("float", "float({a} & 255) / 256.0"),
    "items": ("[u32]", "array_new(8, {a})"),
    "text": ("string", "str({a} & 63)"),
    "record": ("{Struct}", "{Struct}({a}, 3, 0.25)"),
    "kind": ("{Enum}", "{Enum}({a} & 3)"),
}
_SYLLABLES = ["ab", "cor", "del", "ex", "fin", "gra", "hub", "id", "jo", "kel", "lum", "mo", "nor", "pa", "qui", "ro"]
_HOLES = [(role, f"{{{role}}}") for role in ROLES if role != "a"]
_COUNTERS = ("{i}", "{j}", "{k}")  # by depth

# In these, U is a u32, I an int from 0 to 2^30, F a float below 100, C a condition, N a small number and W a word.
_FORMS = {
    "U": ["(U + U)", "(U ^ U)", "U * N", "(U >> N)", "(U << N)", "(U | U)", "(U - U)", "min(U, U)", "u32(I)",
          "{items}[{a} & 7]", "(if C then U else U)"],
    "I": ["{n} * N + {m}", "I + I", "div(I, N)", "abs({n} - {m})", "max(I, N)", "int({a} & 4095)", "int(F * N)"],
    "F": ["F + F", "{x} * 0.N", "sqrt(F)", "float({n}) / 10N.0", "(1.0 - {x})", "{x} * {x}"],
    "C": ["I < I", "(U & N) == 0", "{a} > U", "F >= 0.N", "C && C", "(C || C)", "{n} % N != 1"],
}  # fmt: skip
_LEAVES = {
    "U": ["{a}", "{a}", "{b}", "({a} ^ {K})"],
    "I": ["{n}", "{m}", "N"],
    "F": ["{x}"],
    "C": ["{n} > {m}", "{a} % N == 0"],
}
_NUMERIC = [
    "{a} = {a} * {K} + U",
    "{a} += U",
    "{a} ^= U >> N",
    "{b} = U + {b}\n{a} += {b}",
    "{n} = (I) % 1021\n{a} += u32({n})",
    "{m} = (I) & 1023\n{a} ^= u32({m} + N)",
    "{x} = fract(F)\n{a} += u32({x} * 4096.0)",
    "let {t}: u32 = U\n{a} += {t} * ({t} >> N)",
]
_ON_THE_HEAP = [
    "{items}[{n} & 7] = U\n{a} += {items}[{m} % len({items})]",
    "{items}[{a} % 8] += U",
    "{record}.{f0} += U\n{a} ^= {record}.{f0} >> 1",
    "{record}.{f1} = ({record}.{f1} + I) % 1000\n{a} += u32({record}.{f1})",
    "{record} = {Struct}(U, {n}, F)\n{a} += u32({record}.{f2} * N)",
    "{kind} = {Enum}(U & 3)\n{a} += u32(int({kind}))",
    '{text} = "W " + str({n})\n{a} += u32(len({text}))',
    '{text} = f"W {{{m}}} of {{{n}}}"\n{a} ^= u32(ord({text}))',
    'if contains({text}, "N")\n  {a} += N\nend',
]


def new_name(chooser: random.Random) -> str:
    """Two syllables or more, so that it is no keyword."""
    return chooser.choice(["", "", "_"]).join(chooser.choices(_SYLLABLES, k=chooser.choice([2, 2, 3])))


def roles_in(template: str) -> list[str]:
    """Those that need declaring, which `a` never does."""
    return [role for role, hole in _HOLES if hole in template]


class Statements:
    """Pools to draw from, since making each statement of a big program afresh would take minutes."""

    def __init__(self, chooser: random.Random, count: int, comments: bool) -> None:
        self._random = chooser
        self._simple = _NUMERIC
        self._in_kernel = True
        self.for_kernels = [self._statement(0) for _ in range(count // 8 + 1)]
        self._simple = _NUMERIC * 2 + _ON_THE_HEAP + ["// W W W W W"] * (3 * comments)
        self._in_kernel = False
        self.pool = [self._statement(0) for _ in range(count)]

    def _expand(self, form: str, depth: int) -> str:
        text, in_hole = [], False
        for character in form:
            in_hole = character == "{" or (in_hole and character != "}")
            if in_hole or character not in "UIFCNW":
                text.append(character)
            elif character == "N":
                text.append(str(self._random.randint(2, 29)))
            elif character == "W":
                text.append(new_name(self._random))
            else:
                forms = _FORMS if depth and self._random.random() < 0.7 else _LEAVES
                text.append(self._expand(self._random.choice(forms[character]), max(depth - 1, 0)))
        return "".join(text)

    def _lines(self, form: str, depth: int) -> str:
        return "".join(f"{'  ' * (depth + 1)}{line}\n" for line in self._expand(form, 2).split("\n"))

    def _statement(self, depth: int) -> str:
        if depth == len(_COUNTERS) or self._random.random() < 0.7 + 0.08 * depth:
            return self._lines(self._random.choice(self._simple), depth)
        counter = _COUNTERS[depth]
        blocks = [
            ["if C"],
            ["if C", "else"],
            ["if C", "elif C", "else"],
            [f"for {counter} in range({{n}} % 3 + 1)\n  {{a}} += u32({counter})"],
            [f"for {counter} in range(1, 4)\n  if C\n    continue\n  end"],
            [f"var {counter}: int = {{m}} & 15\nwhile {counter} > 0\n  {counter} = {counter} >> 1"],
            ["match {a} & 3\ncase 0", "case 1, 2", "else"],
        ]
        if not self._in_kernel:
            blocks += [["match {kind}\ncase {m0}", "case {m1}, {m2}", "case {m3}"]]
            blocks += [["for {w} in {items}\n  {a} += {w}"]] * (depth == 0)
        text = ""
        for opening in self._random.choice(blocks):
            text += self._lines(opening, depth)
            text += "".join(self._statement(depth + 1) for _ in range(self._random.choice([1, 1, 2, 3])))
        return text + self._lines("end", depth)
