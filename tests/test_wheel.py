"""The wheel works from any folder, with or without Vulkan, and nobody who installs it waits for the bootstrap."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_an_installed_wheel_runs_programs(compiler, lavapipe, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "install", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--no-build-isolation", "--target", tmp_path / "site", ROOT], check=True)
    (tmp_path / "main.flow").write_text('use "stdlib/parallel"\nprint(inclusive_scan([1, 2, 3]))')
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "OCTOFLOW_CACHE": str(tmp_path / "cache")}

    def run(*options, **environment):
        command = [sys.executable, tmp_path / "site/bin/octoflow", "main.flow", *options]
        done = subprocess.run(command, cwd=tmp_path, env=installed | environment, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    assert run(VK_ICD_FILENAMES=os.devnull) == run("--device", "gpu") == run("--bootstrap") == (0, "[1, 3, 6]\n", "")
