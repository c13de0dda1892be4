"""The protocol's side: what the server offers, and when it works.

Messages are handled on the event loop, which alone has the present snapshot. The compiler runs on a thread, so edits go
on arriving, and whatever they have outdated by the time it ends is not shown.
"""

from __future__ import annotations

import asyncio
import gc
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from os.path import realpath
from typing import TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from octoflow import __version__
from octoflow.compiler import CompileError, InternalError
from octoflow.lsp.answers import Answers, standard_items
from octoflow.lsp.diagnostics import compile_errors, foreseen
from octoflow.lsp.documents import Snapshot, path_of

_T = TypeVar("_T")
_PAUSE_SECONDS = 0.4  # in the typing, after which preflight is worth its time


class Server(LanguageServer):
    def __init__(self, include: Iterable[str]) -> None:
        # Whole texts cost little beside checking them, and cannot drift from the editor's.
        super().__init__("octoflow", __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self.snapshot = Snapshot("utf-16", tuple(map(realpath, include)))
        self.was_shut_down = False
        self._compiling = ThreadPoolExecutor(1)
        self._foreseeing = ThreadPoolExecutor(1)
        self._sought: dict[str, set[str]] = {}  # by URI, the files that its diagnostics depend on
        self._checks: dict[str, asyncio.Task[None]] = {}

    def warm_up(self) -> None:
        self._compiling.submit(standard_items, "builtins")

    def changed(self, real_path: str, first: str | None = None) -> None:
        """Checks again each document that depends on a file."""
        affected = [uri for uri in self.snapshot.documents if real_path in self._sought.get(uri, (real_path,))]
        for uri in sorted(affected, key=lambda uri: uri != first):
            self.forget(uri)
            self._checks[uri] = asyncio.create_task(self._check(uri))

    def forget(self, uri: str) -> None:
        """A check that has not begun never will. Until the next has ended, the document may depend on any file."""
        self._sought.pop(uri, None)
        if task := self._checks.pop(uri, None):
            task.cancel()

    async def _check(self, uri: str) -> None:
        snapshot, document = self.snapshot, self.snapshot.documents[uri]
        try:
            errors, sought = await asyncio.wrap_future(self._compiling.submit(compile_errors, snapshot, document))
            self._sought[uri] = sought
            self.publish(uri, errors, document.version)
            if not errors and not document.is_library:
                await asyncio.sleep(_PAUSE_SECONDS)
                if findings := await asyncio.wrap_future(self._foreseeing.submit(foreseen, snapshot, document)):
                    self.publish(uri, findings, document.version)
        except Exception as error:  # noqa: BLE001 - nothing else would tell of a task's failure
            self._log(f"checking {uri} failed: {error!r}")

    def publish(self, uri: str, diagnostics: list[types.Diagnostic], version: int | None) -> None:
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, version))

    async def answer(self, document: types.TextDocumentIdentifier, ask: Callable[[Answers], _T]) -> _T | None:
        """None for a document that is not open, or that the compiler refuses: its diagnostics say why."""
        if document.uri not in self.snapshot.documents:
            return None
        answers = Answers(self.snapshot, self.snapshot.documents[document.uri])
        try:
            return await asyncio.wrap_future(self._compiling.submit(ask, answers))
        except CompileError as error:
            if isinstance(error, InternalError):
                self._log(str(error))
            return None

    def _log(self, message: str) -> None:
        self.window_log_message(types.LogMessageParams(types.MessageType.Error, message))

    def finish(self) -> None:
        for executor in self._compiling, self._foreseeing:
            executor.shutdown(cancel_futures=True)


def _follow_documents(server: Server) -> None:
    @server.feature(types.INITIALIZE)
    def initialize(_: types.InitializeParams) -> None:
        server.warm_up()

    @server.feature(types.INITIALIZED)
    def initialized(_: types.InitializedParams) -> None:
        encoding = types.PositionEncodingKind(server.workspace.position_encoding or "utf-16")
        server.snapshot = replace(server.snapshot, encoding=encoding.value)
        workspace = server.client_capabilities.workspace
        if workspace and (watching := workspace.did_change_watched_files) and watching.dynamic_registration:
            options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher("**/*.flow")])
            registration = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            server.client_register_capability(types.RegistrationParams([registration]))

    @server.feature(types.SHUTDOWN)
    def shutdown(_: None) -> None:
        server.was_shut_down = True

    def edit(uri: str, version: int, source: str) -> None:
        server.snapshot = server.snapshot.with_text(uri, version, source)
        server.changed(server.snapshot.documents[uri].real_path, first=uri)

    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def did_open(params: types.DidOpenTextDocumentParams) -> None:
        edit(params.text_document.uri, params.text_document.version, params.text_document.text)

    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def did_change(params: types.DidChangeTextDocumentParams) -> None:
        uri, version = params.text_document.uri, params.text_document.version
        if (known := server.snapshot.documents.get(uri)) and version > known.version and params.content_changes:
            edit(uri, version, params.content_changes[-1].text)

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def did_close(params: types.DidCloseTextDocumentParams) -> None:
        if closed := server.snapshot.documents.get(params.text_document.uri):
            server.snapshot = server.snapshot.without(closed.uri)
            server.forget(closed.uri)
            server.publish(closed.uri, [], None)
            server.changed(closed.real_path)

    @server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def did_change_files(params: types.DidChangeWatchedFilesParams) -> None:
        paths = {realpath(path) for change in params.changes if (path := path_of(change.uri))}
        for path in paths.difference(each.real_path for each in server.snapshot.documents.values()):
            server.changed(path)


def _answer_requests(server: Server) -> None:
    @server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        abilities = server.client_capabilities.text_document
        formats = abilities and abilities.hover and abilities.hover.content_format
        takes_markdown = types.MarkupKind.Markdown in (formats or ())
        return await server.answer(params.text_document, lambda each: each.hover(params.position, takes_markdown))

    @server.feature(types.TEXT_DOCUMENT_DEFINITION)
    async def definition(params: types.DefinitionParams) -> types.Location | None:
        return await server.answer(params.text_document, lambda each: each.definition(params.position))

    @server.feature(types.TEXT_DOCUMENT_REFERENCES)
    async def references(params: types.ReferenceParams) -> list[types.Location] | None:
        uris = [*server.workspace.folders] or [server.workspace.root_uri or ""]
        folders = [path for uri in uris if (path := path_of(uri))]
        wanted = params.position, folders, params.context.include_declaration
        return await server.answer(params.text_document, lambda each: each.references(*wanted))

    @server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=[".", "@"]))
    async def completion(params: types.CompletionParams) -> list[types.CompletionItem] | None:
        return await server.answer(params.text_document, lambda each: each.completions(params.position))

    @server.feature(types.TEXT_DOCUMENT_SIGNATURE_HELP, types.SignatureHelpOptions(trigger_characters=["(", ","]))
    async def signature_help(params: types.SignatureHelpParams) -> types.SignatureHelp | None:
        return await server.answer(params.text_document, lambda each: each.signature_help(params.position))

    @server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
    async def symbols(params: types.DocumentSymbolParams) -> list[types.DocumentSymbol] | None:
        return await server.answer(params.text_document, Answers.symbols)

    @server.feature(types.TEXT_DOCUMENT_FORMATTING)
    async def formatting(params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
        before = server.snapshot.documents.get(params.text_document.uri)
        edits = await server.answer(params.text_document, Answers.formatting)
        return edits if server.snapshot.documents.get(params.text_document.uri) is before else None


def serve(include: Iterable[str] = ()) -> int:
    """Over standard input and output, until the editor leaves. Gives the exit status."""
    server = Server(include)
    _follow_documents(server)
    _answer_requests(server)
    gc.freeze()  # or a collection of the protocol's thousands of classes would delay some edit
    try:
        server.start_io()
    finally:
        server.finish()
    return 0 if server.was_shut_down else 1
