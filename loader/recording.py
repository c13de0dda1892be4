"""`--trace` and `--profile`."""

import os
from collections.abc import Callable

from loader.options import Options, UsageError
from octoflow.kernels.costs import KernelRates
from octoflow.kernels.workers import usable_cores
from octoflow.trace.events import Recorder
from octoflow.trace.profile import Profile

_SOURCES = (".flow", ".gcuda")


class Recording:
    """Starts at once, so that a bad path is refused before a long run."""

    def __init__(self, options: Options) -> None:
        self._path = path = options.trace
        self._file = None
        if path is not None:
            inputs = [each for each in options.files if os.path.exists(each)]
            if os.path.exists(path) and (path.endswith(_SOURCES) or any(os.path.samefile(path, i) for i in inputs)):
                raise UsageError(f"--trace {path} would overwrite the source")
            try:
                self._file = open(path, "wb", buffering=0)  # noqa: SIM115 - until `finish`
            except OSError as error:
                raise UsageError(f"cannot write {path}: {error.strerror}") from None
        self._recorder = Recorder(self._file, Profile() if options.profile else None)

    def finish(self, complain: Callable[[str], None], has_failed: bool) -> None:
        """Trouble with the trace does not hide the error of a command that `has_failed`."""
        recorder = self._recorder
        recorder.close()
        if self._file:
            self._file.close()
        if recorder.profile:
            complain(recorder.profile.report())
            recorder.profile.teach(KernelRates(usable_cores()))
        if recorder.failure:
            message = f"the trace in {self._path} is incomplete: {recorder.failure.strerror}"
            if not has_failed:
                raise OSError(recorder.failure.errno, message)
            complain(f"octoflow: error: {message}")
