"""`python -m fuzz`: shares the time among the kinds, and reports each finding once, shrunk."""

import argparse
import random
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from fuzz.kinds import KINDS
from fuzz.shrink import shrink
from fuzz.verdict import Verdict
from fuzz.worker import Worker


def _arguments(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m fuzz",
        description="Checks OctoFlow on random inputs. Exits with 1 if it finds a fault.",
        epilog="kinds:\n" + "\n".join(f"  {name:<11}{kind.about}" for name, kind in KINDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("kinds", nargs="*", metavar="KIND", help="default: all")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of each kind's first case")
    parser.add_argument("--seconds", type=float, default=60, help="for all the kinds together (default: 60)")
    parser.add_argument("--cases", type=int, help="run this many of each kind, however long they take")
    parser.add_argument("--shrink", type=float, default=60, metavar="SECONDS", help="for each finding (default: 60)")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for findings (default: build/fuzz)")
    arguments = parser.parse_args(words)
    if unknown := [name for name in arguments.kinds if name not in KINDS]:
        parser.error(f"there is no kind named {unknown[0]}; the kinds are {', '.join(KINDS)}")
    return arguments


def _report(worker: Worker, name: str, seed: int, verdict: Verdict, arguments: argparse.Namespace) -> None:
    def goes_wrong(case: bytes) -> bool:
        nonlocal verdict
        if is_same := (found := worker.judge(name, case)).label == verdict.label:
            verdict = found
        return is_same

    case = shrink(KINDS[name].make(seed), goes_wrong, arguments.shrink)
    path = arguments.out / f"{name}-{seed}{KINDS[name].suffix}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(case)
    print(f"FAIL {path}: {verdict.label}\n{verdict.detail}")
    print(f"again: python -m fuzz {name} --seed {seed} --cases 1\n", flush=True)


def _fuzz(worker: Worker, name: str, seconds: float, arguments: argparse.Namespace) -> int:
    """Gives the number of cases that went wrong. Shrinking does not count against the time."""
    labels, findings, spent = Counter[str](), set(), 0.0
    while labels.total() < arguments.cases if arguments.cases else spent < seconds:
        seed, started = arguments.seed + labels.total(), time.monotonic()
        verdict = worker.judge(name, KINDS[name].make(seed))
        spent += time.monotonic() - started
        labels[verdict.label] += 1
        if verdict.is_finding and (verdict.label, verdict.detail) not in findings:
            findings.add((verdict.label, verdict.detail))
            _report(worker, name, seed, verdict, arguments)
    counts = "; ".join(f"{count} {label}" for label, count in labels.most_common())
    print(f"{name}: {labels.total()} cases from seed {arguments.seed}: {counts}", flush=True)
    return len(findings)


def main(words: list[str] | None = None) -> int:
    arguments = _arguments(words)
    names = arguments.kinds or list(KINDS)
    try:
        with closing(Worker()) as worker:
            return int(sum(_fuzz(worker, name, arguments.seconds / len(names), arguments) for name in names) > 0)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
