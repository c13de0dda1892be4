"""Asks a model for every request, with and without constraints, and prints the shares that are valid and right."""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.ask.data import agrees, make_files, output_of, save_files
from benchmarks.ask.requests import CASES, HELD_OUT, Case
from octoflow.ask import attempts, files_for
from octoflow.ask.dialogue import DEFAULT_RETRIES
from octoflow.intent.operations import Catalogue
from octoflow.models import Model, ModelError, open_model

Record = dict[str, Any]

_MOST_TOKENS = 400  # the longest right answer has under 130


def _record(model: Model, case: Case, files: dict[str, Any], is_constrained: bool) -> Record:
    given = files_for(case.request, case.paths)
    tried = []
    for attempt in attempts(
        model, case.request, given, Catalogue("<intent>"), DEFAULT_RETRIES, is_constrained, False, _MOST_TOKENS
    ):
        output = output_of(attempt.program.source, case.output) if attempt.program else None
        is_right = agrees(output, case.answer(*(files[path] for path in case.paths)), case.is_ordered)
        verdicts = {"fits": bool(attempt.document), "valid": bool(attempt.program), "ran": output is not None}
        problems = [f"{own.gate}: {own.located()}" for own in attempt.problems]
        tried.append(asdict(attempt.reply) | verdicts | {"right": is_right, "problems": problems})
    if is_constrained and not model.takes_schemas:
        raise ModelError("the endpoint refuses schemas, so give --only free")
    return {"model": model.name, "request": case.request, "constrained": is_constrained, "attempts": tried}


def _report(records: list[Record]) -> None:
    held_out = {case.request for case in HELD_OUT}
    print(f"Model: {', '.join(sorted({own['model'] for own in records}))}\n")
    print("| Requests | Decoding | Retries | Valid | Right |\n|---|---|---|---|---|")
    for is_held in (True, False):
        for is_constrained in (False, True):
            group = [
                own for own in records if (own["request"] in held_out, own["constrained"]) == (is_held, is_constrained)
            ]
            for retries, which in ((0, 0), (DEFAULT_RETRIES, -1)) if group else ():
                counts = (sum(own["attempts"][which][verdict] for own in group) for verdict in ("valid", "right"))
                shares = " | ".join(f"{count} ({count / len(group):.0%})" for count in counts)
                label = f"{len(group)} {'held out' if is_held else 'for tuning'}"
                print(f"| {label} | {'constrained' if is_constrained else 'free'} | {retries} | {shares} |")
    print()
    for label, is_constrained in (("Free", False), ("Constrained", True)):
        answers = [answer for own in records if own["constrained"] == is_constrained for answer in own["attempts"]]
        fits, cut, valid, ran = (sum(own[key] for own in answers) for key in ("fits", "is_cut_off", "valid", "ran"))
        print(f"{label}: {fits} of {len(answers)} answers pass the schema gate, and {cut} were cut off.", end=" ")
        print(f"{valid} pass all four gates, of which {ran} ran to the end.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ask", description=__doc__)
    parser.add_argument("log", type=Path, help="JSON lines with every answer; a run goes on from what is there")
    parser.add_argument("--endpoint", help="an OpenAI-compatible URL; its key is OCTOFLOW_API_KEY")
    parser.add_argument("--local", action="store_true", help="use the local extra")
    parser.add_argument("--model")
    parser.add_argument("--only", nargs="+", default=[], choices=("held-out", "tuning", "free", "constrained"))
    arguments = parser.parse_args()
    log, only = arguments.log.resolve(), set(arguments.only)
    records = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    done = {(own["request"], own["constrained"]) for own in records}
    cases = [case for case in CASES if ("tuning" if case in HELD_OUT else "held-out") not in only]
    modes = [mode for mode in (True, False) if ("free" if mode else "constrained") not in only]
    waiting = [(case, mode) for case in cases for mode in modes if (case.request, mode) not in done]
    if waiting and (arguments.endpoint or arguments.local):
        files = make_files()
        try:
            with (
                open_model(arguments.endpoint, arguments.model, os.environ.get("OCTOFLOW_API_KEY", ""), 3600) as model,
                tempfile.TemporaryDirectory() as folder,
                contextlib.chdir(folder),
            ):
                save_files(files, Path(folder))
                for case, mode in waiting:
                    records.append(_record(model, case, files, mode))
                    if records[-1]["model"] != records[0]["model"]:
                        raise ModelError(f"{log} holds the answers of {records[0]['model']}")
                    with log.open("a") as file:
                        print(json.dumps(records[-1]), file=file)
        except ModelError as error:
            parser.exit(1, f"{error}\n")
    _report(records)
    return 0


if __name__ == "__main__":
    sys.exit(main())
