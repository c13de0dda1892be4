"""The prompt: editing over several lines, history and completion."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.shortcuts import CompleteStyle

from octoflow import __version__
from octoflow.repl.completion import Vocabulary
from octoflow.repl.input import CLOSER, Lines, indentation, next_entry
from octoflow.repl.session import Session
from octoflow.repl.syntax import Form

_INDENT = "  "
_ARM = re.compile(r"\s*(?:else|elif|case)\b")


@Condition
def _at_margin() -> bool:
    return not get_app().current_buffer.document.current_line_before_cursor.strip()


class _Completer(Completer):
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        word, candidates = self._vocabulary.complete(document.current_line_before_cursor)
        return (Completion(candidate, -len(word)) for candidate in candidates)


def _history() -> History:
    """Entries may hold secrets, so the file is for its owner alone."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    path = os.environ.get("OCTOFLOW_HISTORY", os.path.join(state, "octoflow", "history"))
    if not path:
        return InMemoryHistory()
    try:
        os.makedirs(os.path.dirname(path) or os.curdir, 0o700, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        if os.path.isfile(path):
            os.chmod(path, 0o600)
    except OSError as error:
        print(f"octoflow: history is not kept: {path}: {error.strerror}", file=sys.stderr)
        return InMemoryHistory()
    return FileHistory(path)


class Terminal:
    def __init__(self, session: Session) -> None:
        self._session = session
        keys = KeyBindings()
        keys.add("enter", filter=~is_searching)(self._enter)
        keys.add("tab", filter=_at_margin)(lambda event: event.current_buffer.insert_text(_INDENT))
        self._prompt: PromptSession[str] = PromptSession(
            multiline=True,
            prompt_continuation=lambda width, _line, _wraps: "... ".rjust(width),
            history=_history(),
            completer=_Completer(Vocabulary(session)),
            complete_while_typing=False,
            complete_style=CompleteStyle.READLINE_LIKE,
            key_bindings=keys,
            output=create_output(always_prefer_tty=True),
        )
        print(f"OctoFlow {__version__}. Tab completes; exit() or Ctrl-D leaves.", file=sys.stderr)

    def read(self) -> str:
        """Raises KeyboardInterrupt for Ctrl-C, and EOFError for Ctrl-D."""
        return self._prompt.prompt(f"flow {self._session.next_number}> ")

    def _is_unfinished(self, text: str) -> bool:
        lines, last = Lines(text), ""
        while (entry := next_entry(lines, self._session.parser)) is not None:
            last = entry
        return self._session.parser.form_of(last) is Form.UNFINISHED

    def _margin_after(self, line: str) -> str:
        opens = _ARM.match(line) or self._session.parser.form_of(line) is Form.UNFINISHED
        return " " * indentation(line) + (_INDENT if opens else "")

    def _enter(self, event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        document = buffer.document
        line, row = document.current_line_before_cursor, document.cursor_position_row
        is_closer = row and document.is_cursor_at_the_end and CLOSER.match(line)
        if is_closer and indentation(line) >= len(self._margin_after(document.lines[row - 1])):
            buffer.document = Document("\n".join([*document.lines[:row], line.removeprefix(_INDENT)]))
        if self._is_unfinished(buffer.text):
            buffer.insert_text("\n" + self._margin_after(buffer.document.current_line_before_cursor))
        else:
            buffer.validate_and_handle()
