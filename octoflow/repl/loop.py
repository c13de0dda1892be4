"""Read an entry, run it, report what went wrong, and go on."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from bootstrap.errors import FAILED, INTERRUPTED, REFUSED, FlowFault
from octoflow.compiler import CompileError
from octoflow.engine import EngineError
from octoflow.repl.input import Lines, next_entry
from octoflow.repl.session import Session
from octoflow.vulkan import VulkanError

Report = Callable[[str], object]


def repl(session: Session, report: Report) -> int:
    """Serve standard input to its end. Gives 0 on a terminal, and otherwise the status of the first entry to fail."""
    if sys.stdin is None:  # it is closed, so descriptor 0 may be some other file
        return 0
    if os.isatty(0):
        session.machine.services["read_line"] = lambda: Lines(descriptor=0).read_line()
        return _converse(session, report)
    lines = Lines(descriptor=0)
    session.machine.services["read_line"] = lines.read_line
    status = 0
    while (entry := next_entry(lines, session.parser)) is not None:
        outcome = _attempt(session, entry, report)
        status = status or outcome
    return status


def _converse(session: Session, report: Report) -> int:
    from octoflow.repl.terminal import Terminal

    terminal = Terminal(session)
    while True:
        try:
            pasted = Lines(terminal.read())
            while (entry := next_entry(pasted, session.parser)) is not None and not _attempt(session, entry, report):
                pass
        except KeyboardInterrupt:
            continue
        except EOFError:
            return 0


def _attempt(session: Session, entry: str, report: Report) -> int:
    try:
        session.run(entry)
    except (CompileError, FlowFault) as error:
        report(session.describe(error))
        return REFUSED if isinstance(error, CompileError) else FAILED
    except (EngineError, VulkanError) as error:
        report(f"octoflow: error: {error}")
        return FAILED
    except KeyboardInterrupt as stop:  # which has a message if it comes from a limit
        report(f"octoflow: error: {stop}" if stop.args else "octoflow: interrupted")
        return FAILED if stop.args else INTERRUPTED
    return 0
