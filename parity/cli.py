"""`python -m parity`: chooses the files, and shares their checks among processes."""

import argparse
import os
import shutil
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

from octoflow.compiler import Compiler
from octoflow.vulkan import list_devices
from parity.compare import Mismatch
from parity.passes import Compilers
from parity.programs import ROOT, compare_runs

_CHECKS = {
    "syntax": "tokens and trees, also against stage 0's Python parser",
    "code": "IR, Wasm and SPIR-V",
    "run": "output and exit status",
}
_FOLDERS = ("selfhost", "stdlib", "examples", "tests/programs")
# Modules have no code of their own: theirs is compared as part of these two, and of the programs.
_AIMS = {ROOT / "selfhost/main.flow": "run", ROOT / "stdlib/runtime.flow": "runtime"}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m parity",
        description="Compares stage 0, native code and Vulkan, byte for byte. Exits with 1 if they differ.",
    )
    parser.add_argument("paths", nargs="*", type=Path, help=f"files or folders (default: {', '.join(_FOLDERS)})")
    checks = "; ".join(f"{name}: {meaning}" for name, meaning in _CHECKS.items())
    parser.add_argument("--only", action="append", choices=_CHECKS, help=f"may be repeated. {checks}")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="how many processes to use")
    arguments = parser.parse_args()
    for path in arguments.paths:
        if not _files([path]):
            parser.error(f"there is no .flow file at {path}")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not shutil.which("spirv-val") or not list_devices():
        parser.error("this needs spirv-val and a Vulkan device; scripts/test installs them")
    return arguments


def _files(paths: list[Path]) -> list[Path]:
    return [file.resolve() for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*.flow")))]


def _applies(check: str, path: Path) -> bool:
    is_module = any(path.is_relative_to(ROOT / folder) for folder in ("selfhost", "stdlib", "tests/programs/modules"))
    return check == "syntax" or not is_module or (check == "code" and path in _AIMS)


def _prefer_new_lavapipe() -> None:
    """Without a GPU, the workers use the lavapipe that scripts/test installs: Debian's cuts long loops short."""
    prefix = ROOT / ".venv/lavapipe"
    manifest = next(prefix.glob("share/vulkan/icd.d/lvp_icd*.json"), None)
    is_chosen = "VK_ICD_FILENAMES" in os.environ or "VK_DRIVER_FILES" in os.environ
    if is_chosen or any(device.kind != "software" for device in list_devices()):
        return
    if manifest:
        os.environ["VK_ICD_FILENAMES"] = str(manifest)
        os.environ["LD_PRELOAD"] = f"{prefix}/lib/libstdc++.so.6 {os.environ.get('LD_PRELOAD', '')}"
    else:
        print("An old lavapipe takes minutes over the optimiser; with micromamba, scripts/test installs a newer one.")


_compilers = cache(Compilers)


def _perform(task: tuple[str, Path]) -> tuple[list[Mismatch], int]:
    """Also gives the number of modules that passed spirv-val."""
    check, path = task
    if check == "run":
        return compare_runs(path), 0
    compilers = _compilers()
    before = compilers.valid_modules
    found = (
        compilers.compare_syntax(path) if check == "syntax" else compilers.compare_code(path, _AIMS.get(path, "run"))
    )
    return found, compilers.valid_modules - before


def main() -> int:
    arguments, started = _arguments(), time.monotonic()
    files = _files(arguments.paths or [ROOT / folder for folder in _FOLDERS])
    checks = [check for check in _CHECKS if check in (arguments.only or _CHECKS)]
    tasks = [(check, path) for check in checks for path in files if _applies(check, path)]
    _prefer_new_lavapipe()
    os.environ["OCTOFLOW_VALIDATE"] = "1"
    Compiler("cpu").runtime()  # so that a first bootstrap's progress is not taken for a program's errors
    mismatches = modules = 0
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        for (check, path), (found, valid) in zip(tasks, pool.map(_perform, tasks), strict=True):
            print(f"{'FAIL' if found else 'ok':<5}{check:<7}{os.path.relpath(path)}", *found, sep="\n", flush=True)
            mismatches, modules = mismatches + len(found), modules + valid
    for check, count in Counter(check for check, _ in tasks).items():
        print(f"{count} files: {_CHECKS[check]}")
    print(f"{modules} modules passed spirv-val\n{mismatches} mismatches, in {time.monotonic() - started:.0f} s")
    return int(mismatches > 0)
