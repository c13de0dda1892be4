"""Seeded tables, and queries over them that mean the same to SQLite and to stdlib/query.

Floats are small multiples of 1/4 and are divided only at the end, so sums are exact in any order.
"""

import random

WORDS = ["", "a", "ab", "Ab", "abc", "b_c", "50%", " pad ", "12", "-3.5e1x", "é", "Éa", "it's", "zebra"]
PATTERNS = ["%", "a%", "%B%", "_b", "%a", "_", "%c%", "é%", "1_", "", "%!%", "b!_c"]
COLUMNS = {"int": ["i", "j", "wide"], "float": ["x", "y"], "text": ["s", "t"], "bool": ["p", "q"]}

# Each letter in braces is an operand: int, float, number, text or bool.
FORMS = {
    "int": [
        "{i} + {i}", "{i} - {b}", "({i}) % 100 * ({i} % 100)", "{i} / {i}", "{i} % {i}", "- {i}", "abs({i})",
        "sign({n})", "length({t})", "instr({t}, {t})", "CAST({f} AS INTEGER)", "CAST({t} AS INT)", "floor({i})",
    ],
    "float": [
        "{f} + {f}", "{f} - ({i}) % 50", "{f} * (({i}) % 9)", "abs({f})", "round({f})", "round({f}, 1) * 10",
        "floor({f})", "ceil({f})", "CAST(({i}) % 999 AS REAL)", "CAST({t} AS REAL) % 7", "{f} % {n}",
    ],
    "text": [
        "upper({t})", "lower({t})", "trim({t})", "ltrim({t}, 'a ')", "rtrim({t}, {t})", "{t} || {t}", "{t} || {n}",
        "substr({t}, ({i}) % 5)", "substr({t}, ({i}) % 4, ({i}) % 4)", "substr({t}, 2, 1)", "CAST({n} AS TEXT)",
        "replace({t}, 'a', {t})",
    ],
    "bool": [
        "{b} AND {b}", "{b} OR {b}", "NOT {b}", "{b} OR {n} AND NOT {b}", "{n} < {n}", "{n} >= {n}", "{i} = {i}",
        "{n} <> {n}", "{t} = {t}", "{t} <= {t}", "{t} > {t}", "{n} IS NULL", "{t} IS NOT NULL", "{i} IS {i}",
        "{t} IS NOT {t}", "{n} BETWEEN {n} AND {n}", "{t} NOT BETWEEN {t} AND {t}", "{n} IN (1, 2, -3, 7)",
        "{n} NOT IN ({n}, 0.5, {i})", "{t} IN ('a', 'ab', 'none', {t})", "{t} LIKE {p}", "{t} NOT LIKE {t}",
        "{t} LIKE {p} ESCAPE '!'", "{n} IS TRUE", "{b} IS NOT FALSE", "{i} IN ()", "{i} + {i} * 2 > {i} = {b}",
    ],
}  # fmt: skip
# Here `a` is the type of the result.
CHOICES = [
    "CASE WHEN {b} THEN {a} WHEN {n} THEN {a} END", "CASE WHEN {b} THEN {a} ELSE {a} END", "coalesce({a}, {a}, {a})",
    "CASE {i} WHEN {i} THEN {a} WHEN 1 THEN {a} ELSE {a} END", "CASE {t} WHEN {t} THEN {a} END", "ifnull({a}, {a})",
    "nullif({a}, {a})", "iif({b}, {a}, {a})", "min({a}, {a})", "max({a}, {a}, {a})",
]  # fmt: skip
FINAL = ["{f} / {n}", "sqrt({n})", "ln({n})", "log10({n})", "pow({f}, ({i}) % 3)", "exp(({i}) % 9)", "cos({f})"]
AGGREGATES = [
    "COUNT(*)", "COUNT({n})", "COUNT({t})", "SUM({n})", "SUM({b})", "AVG({n})", "MIN({n})", "MAX({n})", "MIN({t})",
    "MAX({t})", "MAX({b})", "COUNT(DISTINCT {n})", "COUNT(DISTINCT {t})", "SUM(DISTINCT {i})", "AVG(DISTINCT {f})",
    "SUM({i}) / COUNT(*)", "MAX({f}) - MIN({i})", "upper(MIN({t})) || COUNT(*)",
]  # fmt: skip


def random_table(rng: random.Random, rows: int) -> dict[str, list]:
    def column(draw, nulls):
        return [draw(), *(None if rng.random() < nulls else draw() for _ in range(rows))][:rows]

    return {
        "i": column(lambda: rng.randrange(8), 0),
        "j": column(lambda: rng.randrange(-20, 300), 0.2),
        "wide": column(lambda: rng.randrange(-30, 30) * 1_000_000_007, 0.1),
        "x": column(lambda: rng.randrange(-400, 400) / 4, 0),
        "y": column(lambda: rng.randrange(-8, 8) / 4, 0.3),
        "s": column(lambda: rng.choice(WORDS[:7]), 0),
        "t": column(lambda: rng.choice(WORDS), 0.2),
        "p": column(lambda: rng.random() < 0.5, 0),
        "q": column(lambda: rng.random() < 0.7, 0.3),
    }


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class _Writer:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.parameters: dict[str, object] = {}

    def fill(self, form: str, depth: int, own: str = "") -> str:
        head, *rest = form.split("{")
        for piece in rest:
            kind = {"i": "int", "f": "float", "t": "text", "b": "bool", "a": own}.get(piece[0])
            if piece[0] == "p":
                head += quoted(self.rng.choice(PATTERNS))
            else:
                head += self.expression(kind or self.rng.choice(["int", "float"]), depth)
            head += piece[2:]
        return head

    def expression(self, kind: str, depth: int) -> str:
        rng = self.rng
        if depth > 0 and rng.random() < 0.7:
            return f"({self.fill(rng.choice(CHOICES if rng.random() < 0.25 else FORMS[kind]), depth - 1, kind)})"
        if rng.random() < 0.7:
            return rng.choice(COLUMNS[kind])
        if rng.random() < 0.1:
            return "NULL"
        number = rng.randrange(-4, 9)
        value = {"int": number, "float": number / 4, "text": rng.choice(WORDS), "bool": number > 2}[kind]
        if kind == "bool" or rng.random() < 0.3:
            self.parameters[name := f"v{len(self.parameters)}"] = value
            return f":{name}"
        return quoted(value) if kind == "text" else f"({value} + 0)" if kind == "int" and number < 2 else str(value)

    def any_expression(self, depth: int) -> str:
        return self.expression(self.rng.choice(list(FORMS)), depth)

    def key(self) -> str:
        """SQLite would take a plain integer for the position of a column."""
        key = self.any_expression(self.rng.randrange(3))
        return "i" if key.isdigit() else key


def random_query(rng: random.Random) -> tuple[str, dict[str, object], bool]:
    """The SQL, its parameters, and whether it fixes the order of its rows."""
    writer, clauses = _Writer(rng), ""
    if rng.random() < 0.7:
        clauses += f" WHERE {writer.expression('bool', 2)}"
    if rng.random() < 0.6:
        keys = [writer.key() for _ in range(rng.choice([0, 1, 1, 2, 3]))]
        outputs = keys + [writer.fill(rng.choice(AGGREGATES), rng.randrange(3)) for _ in range(rng.randint(1, 4))]
        if keys:
            names = [rng.choice([key, str(n + 1), f"c{n}"]) for n, key in enumerate(keys)]
            clauses += f" GROUP BY {', '.join(names)}"
        if rng.random() < 0.3:
            clauses += " HAVING " + writer.fill(rng.choice(["COUNT(*) > 2", "SUM({n}) > 0", "c0 NOTNULL"]), 1)
    else:
        outputs = [writer.any_expression(3) for _ in range(rng.randint(1, 4))]
    distinct = rng.random() < 0.2
    is_ordered = rng.random() < 0.6
    if is_ordered:
        terms = [rng.choice([str(n + 1), f"c{n}"]) for n in rng.sample(range(len(outputs)), len(outputs))]
        ways = ["", " ASC", " DESC", " NULLS LAST", " DESC NULLS FIRST"]
        clauses += " ORDER BY " + ", ".join(term + rng.choice(ways) for term in terms)
        if rng.random() < 0.5:
            clauses += f" LIMIT {rng.choice([0, 1, 2, 10])}" + rng.choice(["", " OFFSET 1", " OFFSET 20"])
    elif not distinct and "GROUP" not in clauses and "(" not in outputs[0]:
        outputs.append(writer.fill(rng.choice(FINAL), 1))
    selected = ", ".join(f"{output} AS c{n}" for n, output in enumerate(outputs))
    return f"SELECT {'DISTINCT ' * distinct}{selected} FROM data{clauses}", writer.parameters, is_ordered
