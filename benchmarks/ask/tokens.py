"""`python -m benchmarks.ask.tokens [TOKENIZER]`: tokens for each program, beside the same job in Python with CuPy.

Each twin must first give the right answer. Where CuPy is not installed, NumPy and SciPy stand in for it.
"""

import contextlib
import io
import json
import re
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median

import yaml

from benchmarks.ask.data import agrees, make_files, save_files
from benchmarks.ask.requests import CASES, Case
from octoflow.intent import Document, translate

TWINS: dict[str, str] = yaml.safe_load(Path(__file__).with_name("twins.yaml").read_bytes())


def twin_output(case: Case) -> bytes:
    source = TWINS[case.request]
    if not find_spec("cupy"):
        source = re.sub(r"\bcupy\b", "numpy", source).replace("cupyx.", "").replace("asnumpy", "asarray")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(source, {})
    return printed.getvalue().encode() if case.output == "-" else Path(case.output).read_bytes()


def main(name: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct") -> None:
    from tokenizers import Tokenizer

    tokenizer, files = Tokenizer.from_pretrained(name), make_files()
    counts: dict[str, list[int]] = {".flow": [], "Intent, as JSON": [], "Python with CuPy": []}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        save_files(files, Path(folder))
        for case in (own for own in CASES if own.request in TWINS):
            if not agrees(twin_output(case), case.answer(*(files[path] for path in case.paths))):
                sys.exit(f"the twin is wrong: {case.request}")
            intent = json.dumps(case.intent)
            texts = translate(Document(intent.encode(), "intent.json")).source, intent, TWINS[case.request]
            for column, text in zip(counts.values(), texts, strict=True):
                column.append(len(tokenizer.encode(text, add_special_tokens=False).ids))
    print(f"{len(TWINS)} jobs, by the tokenizer of {name}\n\n| Form | Mean | Median | Range |\n|---|---|---|---|")
    for form, column in counts.items():
        print(f"| {form} | {mean(column):.0f} | {median(column):.0f} | {min(column)} to {max(column)} |")


if __name__ == "__main__":
    main(*sys.argv[1:2])
