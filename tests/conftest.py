"""One cache, and so one build of the compiler, serves every test and every process that they start."""

import glob
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SYSTEM_ICD = os.pathsep.join(glob.glob("/usr/share/vulkan/icd.d/lvp_icd*.json"))
DRIVERS = {"system": SYSTEM_ICD}
if os.environ.get("OCTOFLOW_TEST_NEW_ICD"):
    DRIVERS["new"] = os.environ["OCTOFLOW_TEST_NEW_ICD"]

pytest.register_assert_rewrite("manual_pages")
os.environ.setdefault("OCTOFLOW_CACHE", str(ROOT / "build" / "test-cache"))
# A shell starts background jobs with Ctrl-C ignored, which the processes that the tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def compiler():
    """The native compiler, built already, so that no test sees the bootstrap's progress."""
    from octoflow.compiler import Compiler, Request

    compiler = Compiler("cpu")
    compiler.compile(Request("<empty>", text=""))
    return compiler


@pytest.fixture
def lavapipe(monkeypatch):
    """Vulkan is lavapipe under the validation layer: the newer one, if scripts/test has installed it."""
    monkeypatch.setenv("VK_ICD_FILENAMES", DRIVERS.get("new", SYSTEM_ICD))
    monkeypatch.setenv("OCTOFLOW_VALIDATE", "1")


@pytest.fixture
def system_lavapipe(lavapipe, monkeypatch):
    """For tests that open a device in pytest's own process, which cannot hold both drivers."""
    monkeypatch.setenv("VK_ICD_FILENAMES", SYSTEM_ICD)


class CommandLine:
    """Runs `python -m loader` in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *words, source=None, env=None, **streams):
        """`source` is saved as main.flow first."""
        if source is not None:
            (self.folder / "main.flow").write_text(source)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
        command = [sys.executable, "-m", "loader", *map(str, words)]
        return subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **pipes)

    def __call__(self, *words, input="", **options):
        """Gives the exit status, stdout and stderr."""
        with self.start(*words, **options) as process:
            try:
                output, errors = process.communicate(input, timeout=300)
            finally:
                process.kill()
        assert "Traceback" not in errors
        assert "internal error" not in errors
        return process.returncode, output, errors


@pytest.fixture
def octoflow(compiler, tmp_path):
    return CommandLine(tmp_path)


@pytest.fixture
def reader(compiler, system_lavapipe, tmp_path, tmp_path_factory, monkeypatch):
    """Follows the manual, in a folder with the files that its examples speak of."""
    from manual_pages import Reader

    monkeypatch.chdir(tmp_path)
    return Reader(tmp_path_factory.mktemp("programs"))
