"""`--help`: all the commands, or one with the options that it takes."""

from __future__ import annotations

from textwrap import fill

from loader.options import goes_with

_WIDTH = 120

# A command's name, what follows `octoflow`, and what that does.
_USAGES = (
    ("run", "[run] FILE.flow [-- ARGS]", "compile and run a program"),
    ("run", "[run] APP [-- ARGS]", "run an app that `build --emit app` has written"),
    ("repl", "repl [-- ARGS]", "run entries from the terminal or a pipe, one by one"),
    ("check", "check FILE... [-- ARGS]", "report compile errors, and what a run with the same options would meet"),
    ("build", "build FILE --emit WHAT", "write an app, or what a pass of the compiler gives"),
    ("test", "test [PATH...] [-- ARGS]", "run each function test_* in *_test.flow and test_*.flow"),
    ("fmt", "fmt FILE|DIR...", "format in place, and list the files that change; - is standard input"),
    ("lsp", "lsp", "serve an editor on standard input and output"),
    ("intent", "intent FILE", "turn a JSON or YAML intent into a program"),
    ("prompt", "prompt [MODULE...]", "print what a language model needs to write intents"),
    ("ask", 'ask "REQUEST" [FILE...]', "have a language model write the program, and show it"),
    ("tune", "tune FILE [-- ARGS]", "have a model rewrite FILE's slowest kernel; show it if the same and faster"),
    ("publish", "publish FILE VERSION [TESTS...]", "check, test and benchmark a module, and put it in a registry"),
    ("add", "add NAME[@VERSION]...", "pin modules from a registry in the project's octoflow.lock"),
    ("remove", "remove NAME...", "take modules out of octoflow.lock"),
    ("restore", "restore", "fetch the modules that octoflow.lock pins, and verify them"),
    ("devices", "devices", "list the Vulkan devices"),
    ("kernels list", "kernels list", "list the compiled kernels in the store"),
    ("kernels show", "kernels show ID|NAME", "print a kernel's source, SPIR-V and metadata; -o saves the SPIR-V"),
    ("kernels build", "kernels build FILE...", "fill the store from .flow files and .gcuda manifests"),
    ("kernels clean", "kernels clean", "empty the store"),
)

# By heading, how each option is written, with the long name last, and what it does.
_OPTIONS = {
    "Options": {
        "--syntax-only": "report only compile errors",
        "--emit WHAT": "app; or tokens, ast, names, types, lowered (the IR before optimising), ir, wasm or spirv",
        "-o, --output OUT": "where to write, instead of stdout; for --emit spirv, a folder",
        "-k, --filter TEXT": "keep the tests whose names hold TEXT",
        "--check": "only list the files, and exit with 1 if there are any",
        "--run": "show the program on stderr, and run it",
        "--schema": "print the JSON Schema of intents",
        "--domain LIST": "describe only some of tables,series,arrays,math,text,images",
        "--use MODULE": "offer this module's functions too",
        "--long": "the long prompt, with whole signatures and doc comments",
        "--to FILE": "an output, which may exist already; the request can name only new ones",
        "--header": "the first row of each CSV file names its columns",
        "--no-header": "it does not",
        "--kernel NAME": "this kernel, instead of the slowest",
        "--write": "change FILE, after showing the diff",
        "--registry WHERE": "a folder or a git repository",
        "--json": "print JSON",
        "--show-costs": "print the figures that --device auto goes by",
        "--all": "remove the compiler and the measurements too",
    },
    "The model (a key is read from OCTOFLOW_API_KEY)": {
        "--endpoint URL": "an OpenAI-compatible server, such as http://localhost:8080/v1; or set OCTOFLOW_ENDPOINT",
        "--local": "run a model on this machine instead",
        "--model NAME": "the server's model (or set OCTOFLOW_MODEL); with --local, a hub name or a folder",
        "--retries N": "how often to ask again after a refused answer; 2 by default",
        "--wait SECONDS": "how long one answer may take; 600 by default",
        "--unconstrained": "do not hold decoding to the schema",
    },
    "Permissions (a program has none unless they are given; repeat one to give several limits)": {
        "--allow-read[=PATH]": "read files and folders",
        "--allow-write[=PATH]": "write them",
        "--allow-net[=HOST]": "make HTTP requests, and serve them",
        "--allow-exec[=NAME]": "run commands",
        "--allow-env[=NAME]": "read environment variables",
        "--allow-ffi[=NAME]": "call C libraries, which no other permission binds",
    },
    "Running": {
        "--device auto|cpu|gpu|N": "where kernels run. auto (the default) takes hardware devices when they pay off; "
        "gpu takes any Vulkan device, or fails; N is a number from `devices`",
        "--explain": "say on stderr what was fused, where it ran and why, and what moved",
        "--draw-plan FILE": "draw the same, for Graphviz (.dot) or Mermaid (.mmd)",
        "--costs FILE": "let auto decide by the figures in this JSON file, not by measured ones",
        "--trace FILE": "write compiles, transfers and launches in a form that Perfetto opens",
        "--profile": "print their sums on stderr, and remember each kernel's speed for --device auto",
        "--gpu-memory SIZE": "the most device memory to use, such as 512M or 2G",
        "--max-memory SIZE": "the most memory for the program's values",
        "--timeout SECONDS": "stop the program, a test or an entry of the REPL after this long",
    },
    "Compiling": {
        "-I, --include DIR": "also look for modules in DIR",
        "--compile-on auto|cpu|gpu": "where the compiler's passes run; a driver may take minutes over a first gpu",
        "--bootstrap": "in a run, stage 0 interprets FILE; otherwise it runs the compiler",
        "--time-passes": "print each pass's time on stderr",
        "--verify": "check the compiler's data after each pass",
        "--no-optimise": "leave out the optional optimisations",
        "--stats FILE": "write counts of dispatches and transfers, and each pass's seconds, as JSON",
    },
}

_ENDING = """\
`octoflow COMMAND --help`, or -h, gives the options of another command. --version prints the version.
Exit status: 0 on success, 1 for a run-time error or a failed test, 2 for a compile or usage error.
Compiled code is stored; OCTOFLOW_CACHE moves the store, and OCTOFLOW_CACHE_SIZE sets its cap."""


def help_for(topic: str) -> str:
    """`topic` is a command, `kernels`, or "" for all the commands with the options of a run."""
    usages = [usage for usage in _USAGES if topic in ("", usage[0], usage[0].split()[0])]
    commands = [usage[0] for usage in usages] if topic else ["run"]
    parts = ["Usage\n" + _columns([(f"octoflow {form}", purpose) for _, form, purpose in usages])]
    for heading, options in _OPTIONS.items():
        rows = [row for row in options.items() if any(goes_with(_long_name(row[0]), own) for own in commands)]
        if rows:
            parts.append(f"{heading}\n{_columns(rows)}")
    return "\n\n".join(parts if topic else [*parts, _ENDING])


def _long_name(form: str) -> str:
    return form[form.index("--") :].split()[0].partition("[")[0]


def _columns(rows: list[tuple[str, str]]) -> str:
    indent = max(len(left) for left, _ in rows) + 4
    return "\n".join(
        fill(right, _WIDTH, initial_indent=f"  {left}".ljust(indent), subsequent_indent=" " * indent)
        for left, right in rows
    )
