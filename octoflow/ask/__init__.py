"""From plain words to a checked program. The model proposes, and only the gates decide. See docs/ask.md."""

from octoflow.ask.dialogue import Attempt, attempts
from octoflow.ask.files import Files, Unclear, files_for

__all__ = ["Attempt", "Files", "Unclear", "attempts", "files_for"]
