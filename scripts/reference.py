"""`python -m scripts.reference`: writes docs/builtins.md and docs/library.md from the library's doc comments."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from octoflow.compiler import STDLIB
from octoflow.editor import Declaration, Module, Signature, list_builtins, list_library, markdown

DOCS = Path(__file__).resolve().parent.parent / "docs"

_NOTICE = "<!-- Written by `python -m scripts.reference` from the doc comments in stdlib/. Edit those. -->"
_BUILTINS = """\
These need no `use`, and a function of your own with the same name takes precedence. An argument of the wrong type is a
run-time error. A float given as an index or count is truncated. Only the functions that say so change their arguments.
`T` stands for any type, and `...` for any number of arguments. The [library's modules](library.md) have more.

A call without the `--allow` flag that it needs is a run-time error that names the flag. A flag can be narrowed to a
path, host or name, as in `--allow-read=data`. Paths are relative to the working directory.
`use` needs no permission."""
_LIBRARY = """\
A program gets one of these with `use sets` or `use "parallel/scan"`. The [builtins](builtins.md) need no `use`."""

# A title, a remark, and what belongs there: builtins by name, and else by the file of their first definition.
_SECTIONS = [
    (
        "Numbers",
        "Outside its domain a function gives NaN or an infinity. Most also work on [arrays](arrays.md).",
        "math/* runtime/arithmetic runtime/compare runtime/intrinsics random vec2 vec3 vec4",
    ),
    (
        "Types",
        "See also [sized numbers](language.md#sized-numbers).",
        "runtime/convert runtime/value runtime/show runtime/clone runtime/access streams/kinds",
    ),
    ("Strings", "", "runtime/strings runtime/text runtime/decimal builtins/strings format json_*"),
    (
        "Arrays",
        "See also [shaped arrays](language.md#shaped-arrays).",
        "len runtime/arrays builtins/arrays builtins/items builtins/sorting",
    ),
    ("Maps", "", "runtime/maps"),
    ("Statistics", "", "builtins/statistics tables/measures"),
    ("Array expressions", "See [array expressions](arrays.md).", "builtins/steps dataflow/* runtime/pending"),
    ("Time series", "Time runs down the first axis. See [time series](series.md).", "series/*"),
    ("Tables", "In an expression, a bare name may be a column. See [tables](tables.md).", "tables/* is_table"),
    ("Files and streams", "See [files and streams](streams.md).", "streams/* builtins/files builtins/data"),
    ("Images and video", "See [images and video](images.md).", "images/*"),
    ("Time", "", "builtins/time tables/calendar"),
    ("Errors, output and the process", "", "try exit runtime/errors runtime/output builtins/process"),
    ("Kernels", "See [kernels](kernels.md).", "barrier shared_array runtime/threads runtime/atomics runtime/launch"),
    ("Compiling at run time", "See [compiling at run time](run-time.md).", "builtins/compiling runtime/pipelines"),
    (
        "The gpu_ functions",
        "They accept any numeric array, and give an `f32` array or a float rounded to 32 bits. They need no GPU.",
        "builtins/gpu*",
    ),
    ("Others", "", "*/*"),
]


def _file_of(path: str) -> str:
    return os.path.relpath(path, STDLIB).replace(os.sep, "/").removesuffix(".flow")


def _section_of(builtin: Declaration) -> str:
    """A name counts before a file, and the more exact pattern before the other."""
    file = _file_of(builtin.signatures[0].path)
    matches = [
        ("/" not in pattern, len(pattern), title)
        for title, _, patterns in _SECTIONS
        for pattern in patterns.split()
        if fnmatch(file if "/" in pattern else builtin.name, pattern)
    ]
    return max(matches, default=(False, 0, _SECTIONS[-1][0]))[2]


def _prose(text: str) -> str:
    return re.sub(r"\bdocs/([\w-]+\.md)\b", r"[\1](\1)", text)


def _row(declaration: Declaration, signatures: list[Signature]) -> str:
    """Of signatures that share the first one's doc comment."""
    kind = "" if declaration.kind == "fn" else f"{declaration.kind} "
    forms = "<br>".join(f"`{kind}{each.text.removesuffix(' -> none')}`" for each in signatures)
    aliases = ", ".join(f"`{alias}`" for each in signatures for alias in each.aliases)
    members = [f"`{each.name}`: {each.doc}" for each in signatures[0].parameters if each.doc]
    doc = _prose(markdown.inline(" ".join([signatures[0].doc, *members]))) + f" Also named {aliases}." * bool(aliases)
    return "| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in (forms, doc)) + " |"


def _table(declarations: Iterable[Declaration]) -> str:
    rows = []
    for declaration in declarations:
        groups: list[list[Signature]] = []
        for signature in declaration.general:
            if signature.doc or not groups:
                groups.append([])
            groups[-1].append(signature)
        rows += [_row(declaration, group) for group in groups]
    return "\n".join(["| Name | Meaning |", "|---|---|", *rows]) if rows else ""


def _link(title: str) -> str:
    return f"[{markdown.inline(title)}](#{re.sub(r'[^a-z0-9_ -]', '', title.lower()).replace(' ', '-')})"


def _page(title: str, opening: str, sections: dict[str, list[str]]) -> str:
    blocks = [f"# {title}", _NOTICE, opening, " ·\n".join(map(_link, sections))]
    for heading, body in sections.items():
        blocks += [f"## {markdown.inline(heading)}", *filter(None, body)]
    return "\n\n".join(blocks) + "\n"


def _module(module: Module, names: dict[str, str]) -> list[str]:
    imports = ", ".join(_link(names[path]) for path in module.imports if path in names)
    return [
        _prose(markdown.paragraphs(module.doc)),
        imports and f"It also gives {imports}.",
        _table(module.declarations),
    ]


def pages() -> dict[Path, str]:
    builtins = {
        title: [remark, table]
        for title, remark, _ in _SECTIONS
        if (table := _table(each for each in list_builtins() if _section_of(each) == title))
    }
    names = {module.path: module.name for module in list_library()}
    modules = {module.name: _module(module, names) for module in list_library()}
    return {
        DOCS / "builtins.md": _page("Builtins", _BUILTINS, builtins),
        DOCS / "library.md": _page("The library's modules", _LIBRARY, modules),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
