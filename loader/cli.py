"""The entry point: runs a command, and turns every way that it can end into a message and an exit status."""

from __future__ import annotations

import os
import sys

from bootstrap.errors import FAILED, INTERRUPTED, PIPE_CLOSED, REFUSED, FlowExit, FlowFault, SourceError
from loader.commands import COMMANDS, complain
from loader.options import Options, UsageError
from octoflow.compiler import CompileError
from octoflow.limits import TimedOut


def main() -> int:
    try:
        options = Options(sys.argv[1:])
        return COMMANDS[options.command](options)
    except FlowExit as leaving:
        return leaving.code & 0xFF
    except BrokenPipeError:
        return PIPE_CLOSED
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("OCTOFLOW_TRACEBACK"):
            raise
        message, status = _explain(error)
        complain(message)
        if isinstance(error, KeyboardInterrupt):
            os._exit(status)  # the program's thread may be stuck reading stdin, and Python's shutdown aborts on that
        return status


def _explain(error: BaseException) -> tuple[str, int]:
    from octoflow import failures
    from octoflow.cache import BadSetting
    from octoflow.vulkan import VulkanError

    match error:
        case UsageError():
            return f"octoflow: error: {error}\nSee octoflow --help.", REFUSED
        case BadSetting():
            return f"octoflow: error: {error}", REFUSED
        case CompileError():
            return str(error), REFUSED
        case SourceError():
            return failures.describe_refusal(error), REFUSED
        case FlowFault():
            return failures.describe_fault(error), FAILED
        case TimedOut() | VulkanError():
            return f"octoflow: error: {error}", FAILED
        case KeyboardInterrupt():
            return "octoflow: interrupted", INTERRUPTED
        case MemoryError():
            return "octoflow: error: out of memory", FAILED
        case OSError(strerror=str()):
            return f"octoflow: error: {error.strerror}", FAILED
    advice = "This is a bug in OctoFlow. OCTOFLOW_TRACEBACK=1 shows where it happened."
    return f"octoflow: internal error: {type(error).__name__}: {error}\n{advice}", FAILED
