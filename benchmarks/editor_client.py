"""An editor's side of `octoflow lsp`: pygls's client over the pipes of a real server, for code that is not async."""

import asyncio
import os
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from benchmarks.measure import ROOT

_T = TypeVar("_T")
_PATIENCE = 300  # seconds; the first answer may wait for the compiler to be built


class Editor:
    def __init__(self, *words: str, capabilities: types.ClientCapabilities | None = None, root: str | None = None):
        self._loop = asyncio.new_event_loop()
        self.client = LanguageClient("editor", "1")
        self.logged: list[str] = []
        self._versions: dict[str, int] = defaultdict(int)
        self._published: dict[str, asyncio.Queue[types.PublishDiagnosticsParams]] = defaultdict(asyncio.Queue)

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params: types.PublishDiagnosticsParams) -> None:
            self._published[params.uri].put_nowait(params)

        @self.client.feature(types.WINDOW_LOG_MESSAGE)
        def logged(params: types.LogMessageParams) -> None:
            self.logged.append(params.message)

        command, environment = (sys.executable, "-m", "loader", "lsp", *words), os.environ | {"PYTHONPATH": str(ROOT)}
        self.wait(lambda: self.client.start_io(*command, env=environment))
        opening = types.InitializeParams(capabilities or types.ClientCapabilities(), root_uri=root)
        self.capabilities = self.wait(lambda: self.client.initialize_async(opening)).capabilities
        self._notify(lambda: self.client.initialized(types.InitializedParams()))

    def wait(self, start: Callable[[], Awaitable[_T]]) -> _T:
        async def waited() -> _T:
            return await asyncio.wait_for(start(), _PATIENCE)

        return self._loop.run_until_complete(waited())

    def _notify(self, send: Callable[[], None]) -> None:
        """The client writes a message in a task of its own."""

        async def sent() -> None:
            send()
            await asyncio.sleep(0)

        self.wait(sent)

    def write(self, uri: str, text: str, version: int | None = None) -> int:
        """Opens or changes a document, and gives its version."""
        is_open = uri in self._versions
        number = self._versions[uri] + 1 if version is None else version
        self._versions[uri] = max(self._versions[uri], number)
        if is_open:
            change = types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(number, uri), [types.TextDocumentContentChangeWholeDocument(text)]
            )
            self._notify(lambda: self.client.text_document_did_change(change))
        else:
            opening = types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "flow", number, text))
            self._notify(lambda: self.client.text_document_did_open(opening))
        return number

    def close(self, uri: str) -> None:
        del self._versions[uri]
        closing = types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
        self._notify(lambda: self.client.text_document_did_close(closing))

    def saw_change(self, uri: str) -> None:
        """Of a file on disk."""
        event = types.DidChangeWatchedFilesParams([types.FileEvent(uri, types.FileChangeType.Changed)])
        self._notify(lambda: self.client.workspace_did_change_watched_files(event))

    def next_published(self, uri: str) -> types.PublishDiagnosticsParams:
        return self.wait(self._published[uri].get)

    def diagnose(self, uri: str, text: str) -> list[types.Diagnostic]:
        version = self.write(uri, text)
        while (published := self.next_published(uri)).version != version:
            pass
        return list(published.diagnostics)

    def leave(self) -> int | None:
        """Gives the server's exit status."""
        self.wait(lambda: self.client.shutdown_async(None))
        self._notify(lambda: self.client.exit(None))
        process = self.client._server
        assert process
        self.wait(process.wait)
        self.wait(self.client.stop)
        self._loop.close()
        return process.returncode
