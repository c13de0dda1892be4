"""The REPL: entries from a terminal or a pipe, each compiled to a unit and linked into one machine."""

from octoflow.repl.loop import repl
from octoflow.repl.session import Session

__all__ = ["Session", "repl"]
