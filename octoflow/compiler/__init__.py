"""The host side of the compiler in selfhost/: its requests, the units it makes, and where it runs.

A run whose program is cached imports this package, so nothing here loads stage 0, NumPy or the compiler until it must.
"""

from octoflow.compiler.compiler import Compiler
from octoflow.compiler.errors import CompileError, InternalError
from octoflow.compiler.request import Placement, Reply, Request
from octoflow.compiler.sources import SELFHOST, STDLIB
from octoflow.compiler.unit import Unit

__all__ = ["SELFHOST", "STDLIB", "CompileError", "Compiler", "InternalError", "Placement", "Reply", "Request", "Unit"]
