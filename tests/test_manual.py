"""The manual's examples run and print what it says, and its links lead somewhere. manual_pages.py has the rules."""

import re
import shutil
from pathlib import Path

import pytest
from manual_pages import FENCE, PAGES, ROOT, blocks_of, commands_of

from octoflow import cache
from octoflow.compiler import toolchain

RUNNABLE = ("flow", "python", "sh", "console", "repl")
DATA = ("", "csv", "json", "yaml", "toml", "lua", "sql", "ebnf", "diff")

# By page, the start of each command or block that is not run, and why.
NOT_RUN = {
    "README": {
        "python3 -m venv": "it downloads packages; test_wheel.py installs the project",
        "scripts/test": "it is this suite",
    },
    "tutorial": {"python3 -m venv": "as in the README"},
    "architecture": {
        "python -m loader examples/hello.flow --compile-on gpu": "minutes on lavapipe; see test_compile_on_device.py",
    },
    "ask": {"pip install": "it downloads packages", "octoflow ask": "it needs a model server; test_ask.py scripts one"},
    "tuning": {"octoflow tune": "it needs a model server; test_tuning.py scripts one", "cd ": "it is for that"},
    "editors": {
        "npm install": "it needs Node.js, and downloads packages",
        "code --install-extension": "it needs VS Code",
        "cd editors/vscode": "it is for the two above",
    },
}
# Programs that never end, by page and heading, with their first line of output.
ENDLESS = {("http", "Serving"): r"http://127\.0\.0\.1:\d+/?\n", ("streams", "Endless input"): r"2\.5\n"}
# What a piece of the library's own code takes for granted.
LIBRARY_SETTINGS = {
    ("placement", "In the library"): """use "dataflow/steps"  use "parallel"  let a = [2, 1]
        fn on_a_gpu(a) return sort(a) end  fn on_cores(a) return sort(a) end\n""",
}


def is_run(page, text):
    return not text.startswith(tuple(NOT_RUN.get(page, ())))


def follow(reader, page, block):
    place = page, block.heading
    if block.kind == "diff" and block.file:
        reader.patch(block.file, block.text)
    elif block.file:
        reader.save(block.file, block.text)
    elif block.kind in ("sh", "console"):
        for command, shown in commands_of(block):
            if is_run(page, command):
                reader.command(command, shown)
    elif block.kind in DATA or not is_run(page, block.text):
        return
    elif place in ENDLESS:
        assert re.fullmatch(ENDLESS[place], reader.endless_flow(block.text))
    elif place in LIBRARY_SETTINGS:
        reader.flow(LIBRARY_SETTINGS[place] + block.text, in_library=True)
    elif page == "library":
        reader.flow(f'use "{block.heading.strip("`")}"\n{block.text}')
    else:
        {"flow": reader.flow, "python": reader.python, "repl": reader.repl}[block.kind](block.text)


def copy_the_sources(reader, monkeypatch):
    """With a store of their own, in which the present compiler is the last good one."""
    for folder in ("loader", "bootstrap", "octoflow", "stdlib", "selfhost"):
        shutil.copytree(ROOT / folder, folder)
    reader.environment["PYTHONPATH"] = ""
    entries = {name: cache.read(name) for name in toolchain.entry_names()}
    monkeypatch.setenv("OCTOFLOW_CACHE", str(Path("store").resolve()))
    for name, data in entries.items():
        if data:
            cache.write(name, data)


@pytest.mark.parametrize("page", [page for page in PAGES if any(own.kind not in DATA for own in blocks_of(page))])
def test_the_examples(reader, monkeypatch, page):
    if any(block.kind == "diff" and block.file for block in blocks_of(page)):
        copy_the_sources(reader, monkeypatch)
    for block in blocks_of(page):
        try:
            follow(reader, page, block)
        except Exception as error:
            error.add_note(f"in the example at {PAGES[page]}:{block.line}")
            raise


def test_no_example_escapes():
    for page, path in PAGES.items():
        blocks = blocks_of(page)
        assert path.read_text().count("```") == 2 * len(blocks), f"{page} has a fence that is indented or unclosed"
        assert {block.kind for block in blocks} <= {*RUNNABLE, *DATA}, page
        for at, block in enumerate(blocks):
            if block.file and block.kind in RUNNABLE:
                assert any(later.kind in RUNNABLE and not later.file for later in blocks[at:]), (page, block.file)


def test_every_exception_is_still_needed():
    for page, starts in NOT_RUN.items():
        texts = [text for block in blocks_of(page) for text in (block.text, *dict(commands_of(block)))]
        assert [start for start in starts if not any(text.startswith(start) for text in texts)] == []
    for page, heading in ENDLESS | LIBRARY_SETTINGS:
        assert heading in [block.heading for block in blocks_of(page)]


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("flow", ["print(1 + 1)  // 3"]),
        ("flow", ["print(1)  // 1\nprint(2)"]),
        ("python", ["print(1 + 1)  # 3"]),
        ("command", ["false | cat", None]),
        ("command", ["echo 2", "3\n"]),
        ("command", ["echo http://example.invalid", None]),
        ("patch", ["main.flow", " print(0)\n+print(1)\n"]),
    ],
)
def test_a_wrong_example_fails(reader, kind, arguments):
    with pytest.raises(AssertionError):
        getattr(reader, kind)(*arguments)


def links_of(path):
    """Each as a file and an anchor."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", path.read_text()))
    targets = [target.partition("#") for target in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in target]
    return [((path.parent / file).resolve() if file else path.resolve(), anchor) for file, _, anchor in targets]


def anchors_of(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = [
        f"{path.name}: {file}#{anchor}"
        for path in [*PAGES.values(), ROOT / "CHANGELOG.md"]
        for file, anchor in links_of(path)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_files_that_are_named_exist():
    folders = "selfhost|stdlib|octoflow|loader|bootstrap|tests|scripts|examples"
    missing = [
        f"{page}: {name}"
        for page, path in PAGES.items()
        for name in re.findall(rf"`((?:{folders})/[\w/]*(?:/|\.py|\.flow))`", path.read_text())
        if not (ROOT / name).exists() and "NAME" not in name and name not in [own.file for own in blocks_of(page)]
    ]
    assert missing == []


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links_of(PAGES["README"])}
    assert [page for page, path in PAGES.items() if page != "README" and path.resolve() not in listed] == []
