"""`test`: a line for each test as it ends, the report of each that fails, and a summary."""

from __future__ import annotations

import time
from collections.abc import Callable
from textwrap import indent

from bootstrap.errors import FAILED, REFUSED
from loader.options import Options, UsageError
from octoflow.compiler import Compiler, Request
from octoflow.folders import flow_files
from octoflow.kernels import KernelOptions
from octoflow.testing import NoTests, Outcome, Suite, is_test_file


def report_tests(
    options: Options, compiler: Compiler, kernels: KernelOptions, template: Request, show: Callable[[str], object]
) -> int:
    suite = Suite(compiler, kernels, template, options.permissions, options.filter, options.timeout)
    suite.max_memory, suite.args = options.max_memory, options.args
    started = time.perf_counter()
    try:
        files = flow_files(options.files, is_test_file)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    passed = failed = refused = 0
    try:
        for outcome in suite.run(files):
            show(_described(outcome))
            passed += outcome.passed
            failed += not outcome.passed and bool(outcome.name)
            refused += not outcome.name
    except NoTests as reason:
        raise UsageError(str(reason)) from None
    uncompiled = f", {refused} {'file' if refused == 1 else 'files'} did not compile" if refused else ""
    show(f"{passed} passed, {failed} failed{uncompiled} in {time.perf_counter() - started:.2f} s")
    return REFUSED if refused else FAILED if failed else 0


def _described(outcome: Outcome) -> str:
    heading = f"{'ok  ' if outcome.passed else 'FAIL'} {outcome.path} {outcome.name}".rstrip()
    if outcome.passed:
        return heading
    printed = "output:\n" + indent(outcome.output.removesuffix("\n"), "  ") + "\n" if outcome.output else ""
    return f"{heading}\n{outcome.failure}\n{printed}"
