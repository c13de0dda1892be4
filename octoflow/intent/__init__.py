"""Intents: dataflow graphs as JSON or YAML, which become programs only through four gates. See docs/intents.md."""

from octoflow.intent.document import SCHEMA_PATH, Document
from octoflow.intent.problems import IntentError, Problem
from octoflow.intent.translation import Program, translate

__all__ = ["SCHEMA_PATH", "Document", "IntentError", "Problem", "Program", "translate"]
