"""How long a user waits: for a small program, for the bootstrap, and after an edit to the compiler."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.measure import ROOT, Row, Settings, milliseconds, python

_HELLO = ("-m", "loader", ROOT / "examples" / "hello.flow")
_NUMPY = ("-c", "import numpy")


def startup(settings: Settings) -> Iterator[Row]:
    _warm_up, *pairs = [(python(*_HELLO).seconds, python(*_NUMPY).seconds) for _ in range(7 * settings.repeats + 1)]
    ours, peer = map(median, zip(*pairs, strict=True))
    peer_text = f"import numpy {milliseconds(peer)}"
    yield Row("Hello, whole process", milliseconds(ours), peer_text, f"{peer / ours:.2f}x", "1x", ours <= peer)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"hello_{number}.flow") for number in range(len(pairs))]
        for path in paths:
            path.write_text(f'print("Hello from {path.as_posix()}")')
        compiled = median(python("-m", "loader", path).seconds for path in paths)
    yield Row("Hello never seen before, whole process", milliseconds(compiled), f"from the store {milliseconds(ours)}")


def bootstrap(settings: Settings) -> Iterator[Row]:
    """In a copy of the sources, with an empty cache."""
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for folder in ("loader", "octoflow", "bootstrap", "selfhost", "stdlib"):
            shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))

        def row(work: str, target: int) -> Row:
            seconds = python(*_HELLO, folder=copy, OCTOFLOW_CACHE=str(copy / "cache")).seconds
            return Row(work, f"{seconds:.1f} s", target=f"{target} s", met=seconds <= target)

        yield row("Bootstrap from nothing", 60)
        with open(copy / "selfhost/parse/parse.flow", "a") as file:
            file.write("\nlet edited = [1, 2, 3]\n")  # code, since a comment might leave the compiler as it was
        yield row("Rebuild after an edit", 6)
