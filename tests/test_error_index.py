"""docs/errors.md has every code, and each of its examples gives what its row says."""

import re

import pytest
import stdlib_harness
from manual_pages import PAGES, ROOT

from bootstrap.errors import FlowFault
from octoflow.compiler import CompileError, Request
from octoflow.permissions import Permissions
from octoflow.preflight import preflight
from octoflow.services import Bridge

CODE = r"([a-z][a-z0-9-]*[a-z0-9])"
# How the sources name a code. Those that are put together from parts are found in the recorded diagnostics.
SPELLINGS = {
    "selfhost/**/*.flow": [
        rf'\b(?:plain|finding_at|Diagnostic|Verdict)\([^"\n]*"{CODE}"',
        rf'\bcode = (?:if [^"\n]* then )?"{CODE}"',
        rf'\bVerdict\(if .* else "{CODE}"',
    ],
    "selfhost/preflight/failures.flow": [rf'^  "{CODE}": \['],
    "[ol]*/**/*.py": [
        rf"\b(?:error|warning)\[{CODE}\]:",
        rf'\b(?:refusal|Problem|_diagnostic)\((?:[^"\n]*, )?"{CODE}", ',
        r'\.error\(.*, (?:code=)?"([a-z]+-[a-z-]+)"\)',
    ],
    "tests/__snapshots__/test_diagnostics.ambr": [rf"error\[{CODE}\]"],
}
# Examples that do not fit in a row.
LONG_EXAMPLES = {
    "too-deep": Request("main.flow", "let a = " + "-" * 201 + "1"),
    "too-long": Request("main.flow", f"fn f({', '.join(f'p{n}' for n in range(61))}) end"),
    "no-kernel": Request("main.flow", "fn f() end", aim="kernel"),
}
OWN_BUGS = {"internal", "raw-call", "runtime-global"}  # no program causes these


def rows_of(text):
    """The code or the message of each, with its example."""
    rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in text.splitlines() if line.startswith("| `")]
    return [(cells[0].strip(" `"), cells[-2].strip(" `").replace("\\|", "|")) for cells in rows]


_codes, _, _messages = PAGES["errors"].read_text().partition("\n## At run time\n")
ROWS = rows_of(_codes)
COMMANDS = {code: example for code, example in ROWS if "octoflow " in example}
PROGRAMS = {code: Request("main.flow", example) for code, example in ROWS if example and code not in COMMANDS}


def test_it_has_each_code_of_the_sources_once_and_no_other():
    codes = {
        code
        for files, patterns in SPELLINGS.items()
        for path in ROOT.glob(files)
        for pattern in patterns
        for code in re.findall(pattern, path.read_text(), re.M)
    }
    assert sorted(code for code, _ in ROWS) == sorted(codes)
    assert {code for code, example in ROWS if not example} == {*LONG_EXAMPLES, *OWN_BUGS}


def codes_found(compiler, request):
    try:
        if request.aim == "kernel":
            compiler.compile(request)
        report = preflight(compiler, request.changed(aim="check"), Permissions.from_grants(["read=.", "write=."]))
    except CompileError as error:
        return {code for *_, code, _ in error.diagnostics}
    return {finding.code for finding in report.errors + report.warnings + report.holds}


def test_each_program_gets_its_code_alone(reader, compiler):
    found = {code: codes_found(compiler, request) for code, request in (PROGRAMS | LONG_EXAMPLES).items()}
    assert {code: codes for code, codes in found.items() if codes != {code}} == {}


def test_each_command_gets_its_code_alone(reader):
    for code, command in COMMANDS.items():
        status, output = reader.shell(f"mkdir {code}; cp -r examples {code}; cd {code}; {command}")
        assert set(re.findall(r"error\[(.*?)\]", output)) == {code}, output
        assert status == (1 if code in ("runtime", "test") else 2)


@pytest.mark.parametrize(("message", "source"), rows_of(_messages))
def test_a_run_time_error(compiler, message, source):
    with pytest.raises(FlowFault, match=re.escape(message)):
        stdlib_harness.run(source, Bridge(Permissions.from_grants([]), []), print, native=True)
