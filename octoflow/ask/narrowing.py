"""The schema that decoding is held to: the published one, cut down to the real operations, files and columns.

Whatever fits it fits the published schema. It has a bounded length, and no free keys, which could come twice.
It keeps to the part of JSON Schema, and of regular expressions, that llama.cpp and llguidance both compile.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from octoflow.ask.files import Files
from octoflow.editor import Parameter
from octoflow.intent.graph import RESULT
from octoflow.intent.operations import Operation, builtin_named
from octoflow.intent.pipes import data_format
from octoflow.intent.syntax import is_name

Schema = dict[str, Any]

_STEP_NAMES = [f"part{number}" for number in range(1, 7)]
_SPARE_COLUMNS = ["value", "total", "average", "n", "rank"]  # for what the request gives no name
_MOST_STEPS = 12
_MOST_ARGUMENTS = 12
_MOST_COLUMNS = 200
_CHARACTER = r"[^'`\x22\x5c\x00-\x1f]"  # not one that JSON escapes, since llama.cpp matches the raw text
_NUMBER = r"[0-9]{1,15}(\.[0-9]{1,15})?"
_OPERATOR = r"(, | (\+|-|\*|/|%|==|!=|<|<=|>|>=|&&|\|\||then|else) )"
_FOR_COLUMNS = ("arrays", "math", "text")  # domains whose operations seldom take a whole table
_SCALARS = {"int": "integer", "float": "number", "bool": "boolean"}


def narrowed_schema(request: str, files: Files, operations: list[Operation]) -> Schema:
    columns = list(dict.fromkeys(name for table in files.tables.values() for name in table))
    fields = [f"{name}.{column}" for name, table in files.tables.items() for column in table]
    words = _column_words(request, columns, len(files.tables) > 1)
    names, functions = [*files.inputs, *_STEP_NAMES], [own.name for own in operations]
    expression = _expression([*words, *names], functions)
    plain_fields = [own.replace(".", r"\.") for own in fields[:_MOST_COLUMNS] if is_name(own.partition(".")[2])]
    docs = " ".join(own.declaration.doc for own in [*operations, builtin_named("plot")] if own.takes_rows)
    labels = [*words, *re.findall(r"(\w+) = ", docs)]
    definitions = {
        "name": {"enum": _STEP_NAMES},
        "source": {"enum": [*files.inputs, *_STEP_NAMES, *fields[:_MOST_COLUMNS]]},
        "text": {"type": "string", "pattern": f"^{_CHARACTER}{{0,100}}$"},
        "expression": {"type": "string", "pattern": f"^{expression}$"},
        "argument": {"type": "string", "pattern": f"^({_one_of(labels)} = )?{expression}$"},
        "formula": {"type": "string", "pattern": f"^{_expression([*names, *plain_fields], functions)}$"},
        "computed": _object({"expr": _defined("formula")}),
        "output": {"anyOf": [form for path in files.outputs for form in _output_forms(path, files)]},
    }
    has_only_tables = len(files.tables) == len(files.inputs)
    steps = [_step(own, is_named=False) for own in operations if not has_only_tables or own.domain not in _FOR_COLUMNS]
    steps += [_step(own, is_named=True) for own in operations]
    steps.append(_object({"name": _defined("name"), "expr": _defined("formula")}))
    outputs = [RESULT, *_STEP_NAMES] if len(files.outputs) > 1 else [RESULT]
    parts = {
        "inputs": _object({name: {"const": own["path"]} for name, own in files.inputs.items()}),
        "steps": _list({"anyOf": steps}, 1, _MOST_STEPS),
        "outputs": _object({name: _defined("output") for name in outputs}, [RESULT]),
    }
    return _object(parts) | {"$defs": definitions}


def _column_words(request: str, columns: list[str], has_joins: bool) -> list[str]:
    """Patterns for the columns, and for new ones. The plural of a column is more likely a slip than a new name."""
    if len(columns) > _MOST_COLUMNS:
        return ["[A-Za-z_][A-Za-z0-9_]{0,60}", f"`{_CHARACTER}{{1,100}}`"]
    names = [*columns, *(f"{name}_right" for name in columns if has_joins)]
    known = {name.lower() + ending for name in names for ending in ("", "s", "es")}
    words = [word for word in re.findall(r"\w+", request)[:_MOST_COLUMNS] if word.lower() not in known]
    odd = [name for name in names if not is_name(name)]
    quoted = [f"`{name}`" if re.fullmatch(r"[A-Za-z0-9_ ]+", name) else f"`{_CHARACTER}{{1,100}}`" for name in odd]
    return [*filter(is_name, [*names, *words]), *quoted, *_SPARE_COLUMNS]


def _expression(names: list[str], functions: list[str]) -> str:
    """Operands and operators in turn. Whether the brackets match is left to the gates."""
    operand = _one_of([*names, _NUMBER, f"'{_CHARACTER}{{0,100}}'", "true", "false", "none", r"count\(\)"])
    term = rf"(if )?(-|!)?({_one_of([*functions, 'count'])}?\(-?){{0,4}}{operand}(\)){{0,4}}"
    return f"{term}({_OPERATOR}{term}){{0,16}}"


def _one_of(patterns: Iterable[str]) -> str:
    return f"({'|'.join(dict.fromkeys(patterns))})"


def _step(operation: Operation, is_named: bool) -> Schema:
    """A nameless step has `from` only if it combines operands: small models add it to steps that should just follow."""
    signature, rest = operation.declaration.general[-1], operation.parameters[1:]
    fields = {"name": _defined("name")} if is_named else {}
    fields["op"] = {"const": operation.name}
    required = list(fields)
    if operation.takes_rows:
        # What comes before the last two parameters is evaluated as it stands, such as the other table of a join.
        least = most = max(len(signature.parameters) - 2, 1)
        args = (
            _list(_defined("argument"), 0, _MOST_ARGUMENTS)
            if signature.is_variadic
            else _list(_defined("expression"), 1, 1)
        )
        required += [*["from"] * (least > 1), "args"]
    else:
        # A parameter that has no default, and is not annotated as a number or text, may be an operand.
        operands = [own for own in rest if not own.default and own.type not in (*_SCALARS, "string")]
        least, most = 1 if is_named else 2, _MOST_ARGUMENTS if signature.is_variadic else 1 + len(operands)
        shortest = min(len(own.parameters) + own.is_piped for own in operation.declaration.general)
        needed = [own.name for own in rest[: shortest - 1] if not own.default and own not in operands]
        args = _object({own.name: _value(own) for own in rest}, needed) if rest and not signature.is_variadic else {}
        required += ["args"] * bool(needed and args)
    if is_named or most > 1:
        fields["from"] = _list(_defined("source"), least, most)
    return _object(fields | ({"args": args} if args else {}), required)


def _value(parameter: Parameter) -> Schema:
    if parameter.type == "string":
        return _defined("text")
    if parameter.type in _SCALARS:
        return {"anyOf": [{"type": _SCALARS[parameter.type]}, _defined("computed")]}
    return {"anyOf": [{"type": "number"}, _defined("computed"), _defined("text")]}


def _output_forms(path: str, files: Files) -> list[Schema]:
    is_data = path == "-" or bool(data_format(path))
    chart = _object({"plot": {"const": path}, "args": _list(_defined("argument"), 0, 5)}, ["plot"])
    forms: list[Schema] = [{"const": path}] if is_data or files.has_media else []
    return forms + [chart] * (not is_data and files.has_data)


def _object(properties: Schema, required: list[str] | None = None) -> Schema:
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _list(item: Schema, least: int, most: int) -> Schema:
    return {"type": "array", "items": item, "minItems": least, "maxItems": most}


def _defined(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}
