"""`python -m benchmarks.scaling`: prints the tables of a sweep, and draws its chart."""

import argparse
import json
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from benchmarks.measure import NotMeasured
from benchmarks.scaling.report import SECONDS, tables
from benchmarks.scaling.sweep import Program, Sweep, measure
from benchmarks.scaling.worker import Run


def _load(path: Path) -> Sweep:
    saved = json.loads(path.read_text())
    for program in saved["programs"]:
        program["runs"] = {side: Run(**run) for side, run in program["runs"].items()}
    return Sweep(**saved | {"programs": [Program(**program) for program in saved["programs"]]})


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description="Compile time against size.")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the time to spend (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=3, help="further runs of each measurement (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the large sizes")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw time against size; needs matplotlib")
    parser.add_argument("--save", type=Path, metavar="JSON", help="keep the measurements")
    parser.add_argument("--load", type=Path, metavar="JSON", help="show saved measurements instead of making new ones")
    arguments = parser.parse_args()
    if arguments.chart and not find_spec("matplotlib"):
        parser.error("--chart needs matplotlib; or --save the sweep, and --load it where that is installed")
    try:
        if arguments.load:
            sweep = _load(arguments.load)
        else:
            sweep = measure(arguments.seconds, arguments.repeats, arguments.scale)
        if arguments.save:
            arguments.save.write_text(json.dumps(asdict(sweep), indent=1))
        print(tables(sweep), end="")
    except NotMeasured as error:
        print(f"not measured: {error}", file=sys.stderr)
        return 1
    if arguments.chart:
        from benchmarks.scaling.chart import draw

        draw(sweep, arguments.chart)
    return 0


if __name__ == "__main__":
    sys.exit(main())
