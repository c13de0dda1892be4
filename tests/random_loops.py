"""Programs of random `for` loops: independent or not, with aliased arrays, errors, odd bounds and mixed types."""

import random
import re

PRELUDE = """struct Pair(xs, k)
let table = [3, 1, 4, 1, 5, 9, 2, 6]
var seen = 0
fn ints(n, seed) return map_each(range(n), fn(i) (i * 7 + seed) % 23 - 5 end) end
fn floats(n, seed) return map_each(ints(n, seed), fn(x) x * 0.37 end) end
fn blend(x, y = 2) return x * y - 1 end
fn looked_up(i) return table[i % 8] end
fn neighbour(a, i) return a[(i + 1) % len(a)] end
fn halvings(x)
  var left = abs(int(x))
  var count = 0
  while left > 1
    left = div(left, 2)
    count += 1
  end
  return count
end
fn types(values) return join(map_each(values, fn(x) char_at(type_of(x), 0) end), "") end
"""
LENGTH, SIDE = 144, 12
STATE = "[a, b, c, m, pushed, total, best, at, flag]"


class Loop:
    def __init__(self, rng):
        self.rng = rng
        self.counters = ["i"]
        self.values = []
        self.is_float = rng.random() < 0.5

    def pick(self, *choices):
        return self.rng.choice(choices)

    def rarely(self, usual, *others, chance=0.12):
        return self.pick(*others) if self.rng.random() < chance else usual

    def index(self):
        if len(self.counters) == 1:
            return self.rarely(
                "i", "i + 1", "i - 1", "2 * i", "n - 1 - i", "0", "i + half", "table[i % 8]", "div(i, 2)"
            )
        others = ("j * w + i", "(i - 1) * w + j", "i * w + j + 1", "i + j", "i * (w - 1) + j", "j", "i", "place")
        return self.rarely("i * w + j", *others, chance=0.2)

    def element(self, arrays):
        if len(self.counters) > 1 and self.rng.random() < 0.25:
            return "m[" + self.rarely("i, j", "j, i", "i - 1, j", "i, j + 1", "i, table[j % 8]", chance=0.25) + "]"
        return f"{self.pick(*arrays)}[{self.index()}]"

    def value(self, depth=2):
        if depth == 0:
            return self.pick(
                self.element(("a", "b", "pair.xs")), self.element("ab"), *self.values, self.pick(*self.counters)
            )
        one, other = self.value(depth - 1), self.value(self.rng.randrange(depth))
        usual = self.pick(
            f"{one} + {other}",
            f"({one} - {other}) * pair.k",
            f"blend({one})",
            f"abs({one}) + {self.element('ab')}",
            f"{one} + looked_up(abs(i))",
            f"{one} * halvings({other})",
            f"scale({one})",
            f"-({one})",
        )
        odd = (
            f"div(7, {one})",
            f"({one}) * 1000000000000000000",
            f"({one}) / 2",
            f"(if {one} > 0 then {other} else 0)",
            f"min({one}, {other})",
            f"neighbour({self.pick(*'abc')}, abs(i))",
            f"blend(y={one}, x={other})",
            self.element("c"),
            "seen",
            "len(pushed)",
        )
        return self.rarely(usual, *odd, chance=0.1)

    def condition(self):
        return self.pick(f"{self.value(0)} > 2", "i % 3 == 1", f"i > 2 && {self.element('ab')} < 4")

    def statement(self, depth):
        value = self.value()
        kind = self.pick("store", "store", "store", "let", "gather", "branch" if depth else "store")
        if kind == "store":
            return f"{self.element(self.rarely('c', 'a', 'b'))} {self.rarely('=', '+=', chance=0.25)} {value}"
        if kind == "let":
            self.values.append(name := self.pick("t", "u"))
            return f"let {name} = {value}"
        if kind == "branch":
            known = list(self.values)
            text = f"if {self.condition()}\n{self.statement(depth - 1)}\n"
            self.values = list(known)
            text += self.pick("", f"else\n{self.statement(depth - 1)}\n", "continue\n", self.rarely("", "break\n"))
            self.values = known
            return text + "end"
        whole = f"int({value})"
        order = self.pick("<", "<=", ">", ">=")
        return self.pick(
            f"total += {whole}",
            f"total = {whole} + total - 3",
            self.rarely("total += 1", f"total = total * 2 + {whole}", f"total += {value}", "seen += 1", chance=0.5),
            f"best = {self.pick('min', 'max')}(best, {value})",
            f"if {value} {order} best\nbest = {value}\n{self.pick('', 'at = i', 'at = i', 'total += 1')}\nend",
            f"push(pushed, {value})",
            f"push(pushed, {value})",
            f"flag = {self.condition()}",
            f"var s = {self.pick('0', '0.0')}\nfor k in range({self.pick('3', 'i % 3')})\ns = s + b[k] * a[k]\nend\n"
            f"{self.element('c')} = s",
        )

    def text(self):
        is_nest = self.rng.random() < 0.4
        size = "w" if is_nest else "n"
        others = (f"1, {size}", f"{size} - 1, -1, -1", f"0, {size}, 2", f"{size} + 1", "0", f"-1, {size}", "w, 0, -3")
        source = f"range({self.rarely(size, *others, f'1, {size} - 1', f'{size} / 2', chance=0.4)})"
        lines = [f"for i in {source if is_nest else self.rarely(source, 'order', 'a')}"]
        if is_nest:
            lines.append(self.pick("", "let row = i * w", f"let lead = {self.pick(*'ac')}[abs(i) * w]"))
            bounds = self.rarely("w", "i", "i + 1, w", "1, w - 1", "w - 1, -1, -1", "w + 1", chance=0.35)
            lines.append(f"for j in range({bounds})")
            lines.append("let place = i * w + j")
            self.counters.append("j")
            self.values += ["lead"] * ("lead" in lines[1])
        lines += [self.statement(2) for _ in range(self.rng.randint(1, 3))]
        return "\n".join(lines) + "\nend" * len(self.counters)


def random_case(rng, number):
    loop = Loop(rng)
    make = "floats" if loop.is_float else "ints"
    zero = "0.0" if loop.is_float else "0"
    output = loop.rarely(
        f"{make}(n, 3)", "a", "b", "array_new(n, 0)", "array_new(n, 0.5)", "f32(a)", "i32(a)", chance=0.45
    )
    setup = [
        f"let a = {make}({LENGTH}, {number})",
        f"let b = {loop.rarely(f'{make}({LENGTH}, 5)', 'a', f'ints({LENGTH - 1}, 1)', 'f32(a)')}",
        f"let c = {output.replace('(n,', f'({LENGTH},')}",
        f"let m = reshape({make}({LENGTH}, 9), [{SIDE}, {SIDE}])",
        f"let pushed = {loop.rarely('[]', '[1.5]', 'b')}",
        f"let pair = Pair({loop.rarely('b', 'c')}, 2)",
        f"let n = {LENGTH} + argc()  let w = {loop.rarely(SIDE, f'{SIDE}.0')} + argc()  let half = div(n, 2)",
        "let order = reverse(range(n))  let scale = fn(x) x * half end",
        f"var total = {loop.rarely('0', '9223372036854775000', '0.0')}",
        f"var best = {zero}  var at = -1  var flag = false",
    ]
    show = f"print({STATE})  print(types(c) + types(pushed) + types([total, best]))"
    later = loop.pick("", "", "print(try(i).value)", "print(try(t).value)" * ("let t" in (body := loop.text())))
    setup_text = "\n".join(setup)
    if rng.random() < 0.6:
        # The arrays outlive an error.
        note = f"push(kept, {STATE})"
        typed = ": [float]" if loop.is_float and rng.random() < 0.3 else ""
        setup_text = setup_text.replace("let c =", f"let c{typed} =") if "32(" not in setup_text else setup_text
        return (
            f"fn case{number}(kept)\n{setup_text}\n{note}\n{body}\n{show}\n{later}\nend\n"
            f"let kept{number} = []\nprint(try(case{number}(kept{number})).error)\nprint(kept{number})\n"
        )
    # So do globals.
    names = ["a", "b", "c", "m", "pushed", "pair", "n", "w", "half", "order", "scale", "total", "best", "at", "flag"]
    text = f"{setup_text}\nfn case{number}()\n{body}\n{later}\nend\nprint(try(case{number}()).error)\n{show}\n"
    return re.sub(rf"(?<![.\w])({'|'.join(names)})\b", rf"\g<1>_{number}", text)


def random_program(seed, cases):
    rng = random.Random(seed)
    return PRELUDE + "".join(f'print("case {number}")\n' + random_case(rng, number) for number in range(cases))
