"""Runs compiled units: one memory, the runtime linked into it, and the host's side of the runtime's requests."""

from octoflow.machine.machine import Machine
from octoflow.machine.runner import Interrupted
from octoflow.machine.sibling import Sibling

__all__ = ["Interrupted", "Machine", "Sibling"]
