"""Well-formed programs, as more forms for the Writer of tests/random_programs.py. `$sort` is a hole for that sort."""

import random
import re
from functools import cache

from random_programs import FORMS, PRELUDE, STARTS, Writer

from parity.programs import ROOT


class _Writer(Writer):  # type: ignore[misc]
    """Any single letter is a variable of its sort."""

    def write(self, sort: str, depth: int) -> str:
        return f"{sort}{self.random.randrange(3)}" if len(sort) == 1 else str(super().write(sort, depth))


# The whole language, without annotations

_STARTS = STARTS | {"e": "Wrap(Dot)"}
_EVERY_NAME = ", ".join(f"{letter}{number}" for letter in _STARTS for number in range(3))
_OWN = f"\nvar {_EVERY_NAME} = {_EVERY_NAME}"  # so that a lambda may assign to any of them
_LANGUAGE_PRELUDE = """use result
enum Shape(Dot, Ring(r: float), Pair(left, right), Wrap(inner: Shape), Many(items))
enum Light(Red, Amber, Green)
struct Two(p, q)
struct Sized(small: u8, real: f32, whole: int)
fn adder(k) return fn(v) v + k end end
fn both(p, q) return Two(p, q) end
fn noted(v) print(v) return v end
fn weight(s) match s case Ring(r) return r case Pair(l, _) return l case Wrap(w) return weight(w) else return 0 end end
stage shifted(x, by = 1) return x + by end
"""
_LANGUAGE = {
    "number": """adder($number)($number); [$function, $function][1]($number); {"f": $function}.f($number);
        ($function)($number); weight($shape); int($light); both($number, $text).p; noted($number); u64($number);
        unwrap_or(from_try(try($number)), -1); shifted($number); Sized(7, $number, 3).real; i32($number);
        fn(v) let w = v + $n if w > 2 return w end return 0.5 end($number); map_get($table, "y", $number);
        ($number ^ $small); f32($number); u8($number); compare($number, $number); try($e.r).value""",
    "truth": "$shape == $shape; $light < $light; any($numbers, fn(v) v > $n end); ($truth and $truth); noted($truth)",
    "text": """fmt"{$n:>8}|{$s:*^7}"; fmt"{$n:+08,.2f}"; fmt"{$a:<12}{$e}"; fmt"{$n % 99:x} {$f($n):.1%}"; str($shape);
        format("%5s|%.1f", $text, $number); json_stringify($shape); fmt"{adder($n)(1):6}"; str($light)""",
    "numbers": """($numbers * $small); ($a + $a); shifted($numbers, $small); where($a > 1, 1, 0.5); noted($numbers);
        map_each($numbers, abs); to_array($numbers); Many($numbers).items; f32($numbers); [noted($n), noted($n)]""",
    "function": """adder($number); abs; fn(v) var t = v for w in slice($a, 0, 2) t += w end return t end;
        fn(v) let p, q = v, $n return q - p end; shifted; fn(v) fn(w) w + v + $n end(1) end; noted""",
    "shape": """Dot; $e; $e; Ring($number); Pair($number, $anything); Shape.Wrap($shape); Many($numbers); same($shape);
        Pair(right=$shape, left=$number); clone($shape); (if $truth then $shape else $shape end); wrap($shape)[0]""",
    "light": "Red; Green; Light(1); same($light); [$light, $light][1]",
    "anything": "$shape; $light; Two($anything, $number); Some($anything); Sized(1, 2, 3)",
    "statement": f"""$n, $n = $number, $number; $n, $a = both($number, $numbers); var $s, $n = [$text, $number];
        $a[0], $r.x, $n = $number, $number, $number; $a, $a[0] = $numbers, $number; $n, $n = slice($numbers, 0, 2);
        $a[noted(0)], $m.x = noted($number), noted($number); let {{x, items}} = $record print([x, items]);
        var {{x, items}} = $table $n, $a = x, items; for $s, held in $table print(held) $block end;
        for $n, $n in enumerate(slice($numbers, 0, 3)) $block end; for $n, $a in [Two($number, $numbers)] $block end;
        for {{x, tag}} in [$record, $record] $n = x $block end; for _, $s in enumerate("aé") $block end;
        for key, held in $m map_remove($m, "y") $m.y = key end; $e = $shape; $e = $shape; print($e);
        match $shape case Ring($n) $block case Pair($n, Dot) $block case Wrap(Wrap($e)) $block else $block end;
        match $shape case Many($a) $block case Pair(1, _), Dot $block case Wrap($e) $block case _ $block end;
        match $light case Red $block case Amber, Green $block end; match $anything case Two(p, 1) print(p)
        case Some(Ring(p)) print(p) case none, "a", 2 $block else $block end; match $e case Ring(_) $e.r += 1 else end;
        $n = fn(v){_OWN} $block return v + $n\nend($number); let typed: float = $number print(typed);
        print(try(fn(){_OWN} $block end()).error); print(map_each([1, 2.5], fn(v){_OWN} $block return $anything\nend));
        let fs = [] for $n in range(2) push(fs, fn() $n end) end print(fs[0]()); $n %= $small; $n /= $small;
        let low: f32, high: float = $number, $number print([low, high]); $g[0][0], $g[0] = $number, $numbers""",
}


def language_program(seed: int) -> str:
    forms = {sort: ";".join(each[sort] for each in (FORMS, _LANGUAGE) if sort in each) for sort in FORMS | _LANGUAGE}
    return f"{PRELUDE}{_LANGUAGE_PRELUDE}{_Writer(seed, forms).program(seed % 2, _STARTS)}"


# Annotated loops, in which the optimiser can drop or move checks and loads

_TYPED_PRELUDE = """struct Cell(whole: int, real: float, small: u8, items: [int])
var counter = 0
var shared: [int] = [5, 6, 7, 8, 9, 10]
fn bump(c: Cell, by: int) -> int c.whole += by counter += 1 return counter end
fn grow(items: [int]) -> int if len(items) < 40 push(items, 3) end return len(items) end
fn drop(items: [int]) -> int if len(items) > 2 return pop(items) end return 0 end
fn at(items: [int], i: int) -> int return items[i] end
fn fall(n: int) -> int if n < 2 return n end return fall(n - 1) + fall(n - 2) end
fn tail(n: int, t: int) -> int if n <= 0 return t end return tail(n - 1, t + n) end
"""
_TYPED = {
    "number": """0; 1; 2; 3; 7; -1; -5; 64; $i; $i; $i; $k; $k; counter; len($a); $c.whole; $edge; $a[$index];
        $a[$index]; ($number + $number); ($number - $number); ($number * $number); ($number % $divisor); (-$i);
        div($number, $divisor); ($number & $number); ($number | $number); ($number ^ $number); ($number << $count);
        ($number >> $count); abs($number); min($number, $number); max($number, $number); int($sized); int($real);
        (if $truth then $number else $number end); bump($c, $number); grow($a); drop($a); at($a, $index); int($truth);
        fall($number & 7); tail($number & 15, $number); $c.items[$index]; shared[$index]; try($number).value;
        grid[$index, $index]; rows[$k & 1][$index]; ord(text[$index]); ($i % 2); ($k * $k); ($k + 1)""",
    "edge": "9223372036854775807; (-9223372036854775807 - 1); 4294967296; 2147483647; 255; 3037000500; (1 << 62); 9",
    "divisor": "2; 3; 4; 8; -1; -4; 1; 10; 1000000007; 4294967296; $i; ($k + 1); len($a); (abs($number) + 1)",
    "count": "0; 1; 3; 31; 32; 63; $k; ($number & 63); ($number & 7)",
    "index": """0; 1; $k; $k; $k; $k; $k + 1; $k - 1; $k * 2; len($a) - 1; len($a) - 1 - $k; $number % len($a);
        $number & 3; $k % 3; div($k, 2); min($k, 2); $k + $k; $k >> 1""",
    "real": """0.5; -0.0; 2.0; 1e300; 0.1; $x; $x; $y[$index]; $c.real; float($number); ($real + $real); (-$x);
        ($real * $real); ($real - $real); ($real / $real); ($number / $divisor); ($real % $real); sqrt($real);
        min($real, $real); max($real, $real); abs($real); floor($real); round($real); float(f32($real) * f32($real));
        (if $truth then $real else $real end); ($real * $number); ($real / 4); pow($real, 2); float($sized)""",
    "sized": """$u; $u; $c.small; bytes[$index]; $width($number); $width($number); ($sized + $sized); ($sized * $sized);
        ($sized - $sized); ($sized >> ($number & 7)); ($sized << 3); ($sized ^ $sized); ($sized % 7); div($sized, 3);
        $width($sized); ($sized + 200); max($sized, $sized); (-$sized); $width($real)""",
    "width": "u8; u32; i32; u64",
    "order": "<; <=; >; >=; ==; !=",
    "truth": """$i $order $i; $k < len($a); $number $order $number; $real $order $real; $sized $order $sized;
        ($truth && $truth); ($truth || $truth); !($truth); $number % 2 == 0; $sized $order $number; $k $order 2;
        $number $order $real""",
    "bounds": """4; len($a); len($a); len($a) - 1; 1, len($a); len($a) + 1; len($a) - 1, -1, -1; 0, len($a), 2; $k;
        $k, 5; $k + 1, len($a); -1, 3; $number % 9; 5, 0, -2; 9223372036854775805, 9223372036854775807, 3; 0; 20""",
    "statement": """$i = $number; $i = $number; $i += $number; $x = $real; $x += $real; $u = u32($sized); $k += 1;
        $a[$index] = $number; $a[$index] += $number; $y[$index] = $real; $y[$index] *= $real; $c.whole = $number;
        $c.real += $real; $c.small = u8($number); $c.items = $a; $a = $a; $c = $c; shared = $a; counter += 1;
        bytes[$index] = u8($sized); grid[$index, $index] += $number; rows[$k & 1] = $a; $i, $i = $i, $number;
        $a[$index], $a[$index] = $a[$index], $a[$index]; print($number); print($real); print($sized); $k = $number & 3;
        for $k in range($bounds) $block end; for $k in range($bounds) $block end; for $k in range($bounds) $block end;
        for $k in range($bounds)\nfor $k in range($bounds) $block end $block end; for $i in $a $block end;
        for $k in range($bounds) $block if $truth break end $block end; for $k, $i in enumerate($a) $block end;
        for $k in range($bounds)\nif $truth continue end $block end; if $truth $block end;
        if $truth $block else $block end; if $truth $i = $number else $i = $number end; if $truth return $number end;
        k0 = 0\nwhile k0 < len($a) && fuel > 0\nfuel -= 1 $block k0 += 1\nend; if $i > $i $i = $i end;
        k1 = len($a) - 1\nwhile k1 >= 0 && fuel > 0\nfuel -= 1 $block k1 -= 1\nend; truncate($a, 3);
        while $truth && fuel > 0\nfuel -= 1 $block end; match $number & 3 case 0 $block case 1, 2 $block else end""",
}
_TYPED_START = """(a0: [int], a1: [int], y0: [float], y1: [float], c0: Cell, c1: Cell, i0: int, x0: float) -> int
var i1, i2, k0, k1, k2, x1, x2, fuel = 1, i0, 0, 1, 2, 0.0, x0, 30
var u0: u32, u1: u32, u2: u32 = 1, 4000000000, u32(i0)
var a2, y2, c2, rows, text = c0.items, y0, c1, [a0, a1], "abcdéfgh"
"""
_TYPED_CALLS = """let grid = reshape(range(64), [8, 8])
let bytes = u8(range(250, 262))
for work in works
for i in [0, 3, -7, 4611686018427387904]
let a, y = range(i % 5, 12), range(9) / 4
let c = Cell(i % 9, 1.5, 200, if i == 3 then a else range(8))
let b, z, d = if i < 1 then a else range(6), if i == 0 then y else y * 3, if i < 0 then c else clone(c)
print(try(work(a, b, y, z, c, d, i, i / 3)))
print([a, y, c, counter, shared, sum(grid & 255), bytes])
end
end
"""


def typed_program(seed: int) -> str:
    writer = _Writer(seed, _TYPED)
    ending = "print([i0, i1, i2, k0, k1, k2, x0, x1, x2, u0, u1, u2])\nreturn fuel\nend\n"
    works = "".join(f"fn work{n}{_TYPED_START}{writer.statements(3)}{ending}push(works, work{n})\n" for n in range(5))
    return f"{_TYPED_PRELUDE}let works = []\n{works}{_TYPED_CALLS}"


# Short loops without calls, which get a direct copy, on values that send some passes down a slow path

_TIGHT = {
    "number": """1; 2; 0.5; k; k; $t; $t; $t; $place; $place; $place; len($array); total; ($number + $number);
        ($number - $number); ($number * 3); ($number % 5); min($number, $number); box.x;
        (if $number > $number then $number else $number end)""",
    "array": "a; a; b; b; box.items; shared; rows[1]; rows[k & 1]",
    "index": "k; k; k; k; k; 0; k + 1; k - 1; 5 - k; k & 3; len(a) - 1; div(k, 2)",
    "place": "$array[$index]",
    "statement": """$t = $number; $t += $number; $t += $place; $place = $number; $place += $number; $place = $t;
        $t, $t = $t, $place; $place, $place = $place, $place; total += $number; box.x = $number; a, b = b, a;
        if $number > $number $block end; if $number < $number $block else $block end; if $number > 9 break end;
        if k == 2 continue end; if k == 3 $array = $array end; if k == 4 push($array, $t) end; let seen = $place;
        if k == 2 && len(b) > 3 pop(b) end; if type_of(b) == "array" $t += b[0] end""",
    "loop": """for k in range(len(a)) $block $block end; for k in range(1, 6) $block $block end;
        for k in range(5, 0, -1) $block end; for k, t0 in enumerate(a) $block end;
        var k = 0\nwhile k < 5\nk += 1 $block $block end; for j in range(2)\nfor k in range(j, 5) $block end\nend""",
    "value": """range(8); range(8) / 2; range(8) * 3; [3, 1, 4, 1, 5, 9, 2]; [1, 2.5, 3, 4, 5, 6, 7]; array_new(8, 0);
        array_new(7, 0.5); u8(range(8)); f32(range(8)) * 2; [1, 2, 3]; shared; reshape(range(8), [2, 4]);
        [1, 2, 3, 1 << 62, 1 << 47, 6, 7]; [1, 2, 3, 4, "e", 6]; array_new(8, true); range(8) > 2; 7; none""",
}
_TIGHT_PRELUDE = """struct Box(x, items)
var total, shared = 0, range(9)
fn boxed(v) return {"v": v}.v end
"""


def tight_program(seed: int) -> str:
    writer = _Writer(seed, _TIGHT)
    rng, text = writer.random, _TIGHT_PRELUDE
    for n in range(6):
        annotation = rng.choice(["", "", ": [float]", ": [int]"])
        text += f"fn work{n}(a{annotation}, b{rng.choice(['', annotation])}, box)\n"
        text += f"var t0, t1, t2, rows = 0, 1, {rng.choice(['2', '0.5'])}, [a, b]\n{writer.write('loop', 3)}\n"
        text += "return [t0, t1, t2]\nend\n"
        for call in range(3):
            a, b, c = (rng.choice(["{}", "{}", "boxed({})"]).format(writer.write("value", 1)) for _ in "abc")
            held = f"p{n}{call}, q{n}{call}, r{n}{call}"
            text += f"let {held} = {a}, {b}, Box(1, {c})\n"
            arguments = held.replace("q", "p") if rng.random() < 0.2 else held
            text += f"print(try(work{n}({arguments})))\nprint([{held}, total, shared])\n"
    return text


# Stages, accumulators and the array expressions that they fuse with

_STAGES = {
    "number": """x; x; x; k; 1; 2; 0.5; -3; ($number + $number); ($number * $number); ($number - $number); abs($number);
        ($number / 4); ($number % 7); div($number, $number); min($number, $number); floor($number); $width($number);
        (if $number > $number then $number else $number end); table[int(abs(x)) % 4]; halved($number)""",
    "width": "u8; u32; i32; u64; f32; float; int",
    "scalar": "2; 3; 0.5; -1; 0; f32(1.5); u8(9); true",
    "array": """$v; $v; $v; ($array + $array); ($array * $scalar); ($scalar - $array); ($array / $scalar); abs($array);
        $stage($array, $scalar); $stage($array, $array); ($array |> $stage($scalar)); $width($array); (-$array);
        where($array > $scalar, $array, $scalar); ($array |> temporal running($scalar)); prefix_sum($array);
        reverse($array); ($array % $scalar); max($array, $array); take($array, order); ema($array, 0.5); sort($array);
        ($array < $array); ($width($array) >> 1); round($array); sign($array); positions(shape($v)); clone($array)""",
    "stage": "one; other",
    "result": """$array; $array; sum($array); folded($array, $scalar); spread($array); max($array); mean($array);
        filter($array, $array > $scalar); element_type($array); dot($array, $array); any($array > $scalar);
        reduce($array, 0, max); $stage($scalar, $scalar); one(reshape($array, [1, len(order)]), $scalar)""",
    "statement": """print(try($result)); print(try($result)); print(try($result)); $v[0] = $v[1];
        if true let made = try($array) if made.ok $v = made.value end end""",
}
_STAGE_PROGRAM = """let table = [3, 1, 4, 1]
struct Ends(low: float, high: float)
fn halved(x) return x / 2 end
stage one(x, k) return $number end
stage other(x, k) return float($number) end
accumulator folded(k) start() = 0.0 step(s, x) = s + $number merge(a, b) = a + b end
accumulator spread
start(x) = Ends(x, x)
step(s, x) = Ends(min(s.low, x), max(s.high, x))
merge(a, b) = Ends(min(a.low, b.low), max(a.high, b.high))
finish(s) = s.high - s.low
end
temporal stage running(k) start(x) = float(x) step(s, x) = s / 2 + $number end
let order = reverse(range(LENGTH))
var v0, v1, v2 = order * 7 % 23 - 5, order / 8 - 1, $width(order * 37)
"""


def stage_program(seed: int) -> str:
    writer = _Writer(seed, _STAGES)
    start = re.sub(r"\$(\w+)", lambda hole: writer.write(hole[1], 2), _STAGE_PROGRAM)
    return f"{start.replace('LENGTH', str(writer.random.choice([2, 9, 70, 300])))}{writer.statements(6)}"


# Calls of builtins, with values at the edges of what they take

_PURE_SECTIONS = ("Numbers", "Types", "Strings", "Arrays", "Maps", "Statistics", "Array expressions")
_LEFT_OUT = {"random", "is_pending", "float_bits", "f32_bits", "float_to_bits", "float_byte"}  # a NaN's sign is open
_LEFT_OUT |= {"std", "skew", "kurtosis", "count_distinct"}  # stage 0 has no tables
_VALUES = {
    "int": "0; 1; 2; 3; -1; 7; 64; 300; 2.7; true; u8(200); i32(-2); u64(-1); 9223372036854775807; (-1 << 63)",
    "float": "0.0; -0.0; 0.5; -2.5; 1; 3; 1e300; 1e-320; (0 / 0); (1 / 0); f32(0.1); u32(7); 9007199254740993",
    "string": '""; "a"; "héé"; "a,b,,c"; " 12 "; "1e3"; "%d%s"; "[1, 2.0]"; "(a)|b"; "😀ß"; "61"; ","',
    "array": """[]; [1, 2, 3]; [0.5, -1.0, 0 / 0]; [3, 1.5, true]; ["b", "a"]; [[1], [2, 3]]; u8([1, 255, 7]); [2];
        f32([0.1, 2, 3]); [true, false, true]; reshape(range(4), [2, 2]); [1, "a", none]; u64([-1, 2, 0]);
        [Red, Green]; [9223372036854775807, 1, -5]; i32([-1, 0, 5]); [Pt(1, 2)]; range(20) / 3""",
    "map": 'map(); {"a": 1}; {"a": [1], "héé": 0.5}',
    "function": 'fn(v) v end; fn(v) v > 1 end; fn(p, q) p - q end; abs; str; fn(v) [v] end; fn() 1 end',
    "other": "none; Red; Pt(1, 2); Ring(2); false; vec2(1, 2)",
}
# Of two bad arguments either may be blamed, so the message is left out.
_BUILTIN_PRELUDE = """struct Pt(x, y)
enum Light(Red, Green)
enum Shape(Ring(r))
fn boxed(v) return {"v": v}.v end
fn show(r) print([r.ok, r.value, type_of(r.value), try(element_type(r.value)).value, try(r.value - 201).value]) end"""
_OPERATORS = ["+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^", "==", "!=", "<", ">=", "&&"]


@cache
def _signatures() -> list[tuple[str, list[str]]]:
    """Each pure builtin's name, and the text of its parameters, from the generated reference."""
    sections = (ROOT / "docs/builtins.md").read_text().split("\n## ")
    text = "".join(section for section in sections if section.partition("\n")[0] in _PURE_SECTIONS)
    found = re.findall(r"(?:^\| |<br>)`(\w+)\(([^).]*)\)", text, re.MULTILINE)
    return [(name, parameters.split(", ") * bool(parameters)) for name, parameters in found if name not in _LEFT_OUT]


def _argument(rng: random.Random, parameter: str) -> str:
    sort = "array" if "[" in parameter else parameter.partition(": ")[2]
    if sort not in _VALUES or rng.random() < 0.08:
        sort = rng.choice([*_VALUES, "int", "float", "array", "array"])
    value = rng.choice(_VALUES[sort].split(";")).strip()
    return rng.choice([value, value, f"boxed({value})"])


def builtin_program(seed: int) -> str:
    rng = random.Random(seed)
    lines = [_BUILTIN_PRELUDE]
    for name, parameters in rng.choices(_signatures(), k=30):
        lines.append(f"show(try({name}({', '.join(_argument(rng, each) for each in parameters)})))")
    for _ in range(10):
        lines.append(f"show(try({_argument(rng, '')} {rng.choice(_OPERATORS)} {_argument(rng, '')}))")
    return "\n".join(lines) + "\n"
