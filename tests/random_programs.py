"""Random programs without annotations that try to mislead type inference.

A variable's first letter is its sort, so most operations succeed. Within a sort the types still vary, and values
travel through aliases, maps, fields, closures and calls before they are changed.
"""

import random
import re

SORTS = {"n": "number", "s": "text", "a": "numbers", "g": "grid", "m": "table", "r": "record", "f": "function"}
FORMS = {
    "number": """0; 1; 2; 7; -3; 2.5; 0.0; true; 140737488355327; 9007199254740993; u32(7); u8(200); f32(1.5); i32(-2);
        $n; $n; $n; $n; ($number + $number); ($number - $number); ($number * $small); ($number / $small);
        ($number % $small); div($number, $small); (-$n); ($number & $small); ($small << 2); ($number >> 1);
        len($numbers); len($text); len($table); $numbers[0]; $a[len($a) - 1]; $grid[0][0]; $r.x; $record.items[0];
        $m.x; $table["x"]; $f($number); min($number, $number); max($number, $number); abs($number); int($number);
        float($number); floor($number); sum($numbers); max($numbers); first($numbers); last($numbers); ($truth);
        (if $truth then $number else $number end); same($number); $call; reduce($numbers, 0, fn(t, v) t + v end);
        try($number).value; find($numbers, $number); depth($small); pop(clone($numbers)); pick($numbers, $number);
        maybe; blend($number); blend(t=$small, a=$number); seek($numbers, $number); widen($number); total($numbers);
        ($number |> same |> abs); ($number | $small); round($number); pow($small, 2); $a[$small % len($a)]""",
    "small": "1; 2; 3; 5; 2.0; -2; len($a)",
    "truth": """$number < $number; $number == $number; $number >= $number; $text == $text; $text < $text; !$anything;
        ($truth && $truth); ($truth || $truth); $anything == $anything; $anything != none; is_none($anything);
        contains($numbers, $number); map_has($table, $text); is_float($number)""",
    "text": """"a"; "héé"; "x"; $s; $s; ($s + $number); ($number + $s); str($anything); f"{$n}:{$a}"; f"{$n:.2}";
        type_of($anything); $s[0]; same($text); join($numbers, "-"); substr($text, 0, 3); $r.tag""",
    "numbers": """[1, 2]; [0.5]; [true]; [$number]; [$number, $number]; $a; $a; $a; $a; range(1, 4);
        array_new(2, $number); $grid[0]; $record.items; $table.items; same($numbers); slice($numbers, 0, 2);
        reverse($numbers); clone($numbers); sort($numbers); map_each($numbers, $function);
        (if $truth then $numbers else $numbers end); wrap($number); filter($numbers, fn(v) v == v end);
        flatten($grid); unique($numbers); try($numbers).value; u32([1, 2]); float($numbers); map_values($table)[1];
        sort_by($numbers, $function); first($grid); $call""",
    "grid": """[$numbers]; [$numbers, $numbers]; $g; $g; array_new(2, $numbers); same($grid); wrap($numbers);
        clone($grid); reverse($grid); enumerate($numbers); map_each($numbers, fn(v) [v] end)""",
    "table": '{"x": $number, "items": $numbers}; $m; $m; same($table); clone($table)',
    "record": """Box($number, $numbers, $text); Crate($text, $numbers, $number); Box(1, [1], "b"); $r; $r;
        same($record); clone($record); wrap($record)[0]; map_get({"r": $record}, "r"); try($record).value""",
    "function": """fn(v) v + $n end; fn(v) v * 2 end; fn(v) len($a) + v end; fn(v) pick($a, v) end;
        same; $f; same($function)""",
    "anything": "$number; $text; $numbers; $grid; $table; $record; none",
    "statement": """$n = $number; $n = $number; $n += $number; let mut $n = $number; $s = substr($text, 0, 9);
        $a = $numbers; $a = $numbers; $g = $grid; $m = $table; $r = $record; $f = $function; push($a, $number);
        push($numbers, $number); $a[0] = $number; $a[0] += $number; $g[0][0] = $number; $g[0] = $numbers;
        push($g, $numbers); $r.x = $number; $r.x *= $small; $r.items = $numbers; $r.items[0] = $number;
        $m.x = $number; $m["items"] = $numbers; map_set($m, $text, $anything); extend($a, slice($numbers, 0, 2));
        spoil($numbers, $number); array_copy($a, 0, $numbers, 0, 1); print($anything); print($anything);
        print("{$n} {$a} {$r}"); if $truth $block end; if $truth $block elif $truth $block else $block end;
        for $n in range($small) $block end; for $n in slice($numbers, 0, 3) $block end;
        for $a in slice($grid, 0, 2) $block end; for $s in "xé" $block end;
        for $n in range(5, 0, -2) $block if $truth break end $block end; print(try($anything + $anything));
        for i in range(3) if $truth continue end $block end; print(try($anything[$anything]).error);
        match len($numbers) case 1, 2 $block case 3 $block else $block end; if $truth let maybe = $number end;
        let once = $anything print(once); for pass in range(2) let held = $numbers $block print(held) end;
        var left = 2 while left > 0 left -= 1 $block end; print(try(fail($anything)).error);
        if $truth let keep = fn(v) $n + v end $block print(keep(1)) end""",
}
PRELUDE = """struct Box(x, items, tag)
struct Crate(tag, items, x)
fn same(v) return v end
fn wrap(v) let made = [] push(made, v) return made end
fn pick(items, v) return if v > 1 then items[0] else v end end
fn spoil(items, v) items[0] = v end
fn blend(a, b = a * 2, t = 1) return a + b * t end
fn seek(items, v) for item in items if item > v return item end end return -1 end
fn widen(x: float) -> float return x / 2 end
fn total(items: [float]) -> float var t = 0.0 for item in items t += item end return t end
fn fail(v) let a = [v] panic(a) end
let maybe = 0
fn depth(k) if k < 1 return 0 end return depth(k - 1) + 1 end
"""
STARTS = {
    "n": "1", "s": '"s"', "a": "[1, 2]", "g": "[[3]]", "m": '{"x": 1, "items": [4]}', "r": 'Box(1, [5], "t")',
    "f": "fn(v) v end",
}  # fmt: skip


class Writer:
    def __init__(self, seed, forms=FORMS):
        self.random = random.Random(seed)
        self.forms = {sort: [form.strip() for form in text.split(";")] for sort, text in forms.items()}
        self.functions = []  # name, sorts of the parameters, sort of the result
        # Each program leans on a few forms, so that inference has something precise to get wrong.
        self.choices = {
            sort: [form for form in forms if self.random.random() < 0.45 or self.is_simple(form)] or forms
            for sort, forms in self.forms.items()
        }
        self.choices["number"] = [f for f in self.choices["number"] if "$" in f or self.random.random() < 0.4]

    @staticmethod
    def is_simple(form):
        return not re.search(r"\$\w\w", form)

    def write(self, sort, depth):
        if sort in SORTS:
            return f"{sort}{self.random.randrange(3)}"
        if sort == "block":
            return "\n" + "".join(self.write("statement", depth) + "\n" for _ in range(self.random.randint(1, 2)))
        forms = self.choices[sort]
        if depth <= 0:
            forms = [form for form in forms if self.is_simple(form)]
            forms = forms or [form for form in self.forms[sort] if "$block" not in form]
        form = self.random.choice(forms)
        if form == "$call":
            return self.call(sort, depth)
        return re.sub(r"\$(\w+)", lambda hole: self.write(hole[1], depth - 1), form)

    def call(self, sort, depth):
        fitting = [function for function in self.functions if function[2] == sort]
        if not fitting:
            return self.write(sort, 0)
        name, parameters, _ = self.random.choice(fitting)
        return f"{name}({', '.join(self.write(SORTS[letter], depth - 1) for letter in parameters)})"

    def statements(self, count):
        return "".join(self.write("statement", 3) + "\n" for _ in range(count))

    def function(self):
        name, result = f"work{len(self.functions)}", self.random.choice(["number", "numbers"])
        parameters = self.random.sample(sorted(SORTS), self.random.randint(1, 3))
        body = self.statements(self.random.randint(1, 4)) + f"return {self.write(result, 2)}\n"
        self.functions.append((name, parameters, result))
        return f"fn {name}({', '.join(letter + '0' for letter in parameters)})\n{body}end\n"

    def program(self, has_main, starts=STARTS):
        names = [f"{letter}{number}" for letter in starts for number in range(3)]
        functions = "".join(self.function() for _ in range(3))
        body = "".join(f"var {name} = {starts[name[0]]}\n" for name in names)
        main = self.statements(12) + "".join(f"print({name})\n" for name in names)
        if has_main:
            main = f"fn main()\n{body}{main}end\nmain()\n"
        return functions + body + main


def random_program(seed):
    return PRELUDE + Writer(seed).program(seed % 2)
