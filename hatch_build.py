"""Bootstraps the compiler into the wheel, so that an installed OctoFlow starts at once."""

import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrebuildCompiler(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # a checkout's compiler changes, so it is built on first use instead
            return
        sys.path.insert(0, self.root)
        from octoflow.compiler.toolchain import write_prebuilt

        prebuilt = str(Path(self.scratch.name, "prebuilt.bin"))
        write_prebuilt(prebuilt)
        build_data["force_include"][prebuilt] = "octoflow/compiler/prebuilt.bin"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
