"""SQLite, through APSW, which unlike the sqlite3 module lets the host see every file that is opened."""

import os
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

import apsw

from bootstrap.errors import FlowFault
from octoflow.services import Bridge, Handle
from octoflow.services.sqlite_files import GuardedFiles, require_access

_STEPS_BETWEEN_POLLS = 20_000
_RETRY_SECONDS = 0.005
_BATCH_BYTES = 1 << 18
_FIRST_BATCH_ROWS = 8
_FOLDER_PRAGMAS = ("temp_store_directory", "data_store_directory")
_READS_URIS = any(option.startswith("USE_URI") for option in apsw.compile_options)

Result = TypeVar("Result")


class Database(Handle):
    def __init__(self, bridge: Bridge, path: str, read_only: bool, wait: float) -> None:
        self._files = GuardedFiles(bridge.permissions)
        self._wait = wait
        flags = apsw.SQLITE_OPEN_READONLY if read_only else apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        self.connection = self.attempt(lambda: apsw.Connection(path, flags, self._files.name))
        # Under stage 0 this is the main thread, which takes a signal only while it runs Python code.
        self.connection.set_progress_handler(lambda: bridge.is_stopped(), _STEPS_BETWEEN_POLLS)
        self.connection.set_busy_handler(lambda tries: not bridge.is_stopped() and self._waits_again(tries))
        self.connection.authorizer = _authorise
        self.connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
        self.connection.config(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 1)
        self.connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 0)  # or a misspelt "name" would be a string
        self.cursor = self.connection.cursor()
        self.cursor.exec_trace = self._note_columns
        self.names: list[str] = []
        self.declared_types: list[str] = []
        self._batch_rows = _FIRST_BATCH_ROWS

    def _waits_again(self, tries: int) -> bool:
        if tries * _RETRY_SECONDS >= self._wait:
            return False
        time.sleep(_RETRY_SECONDS)
        return True

    def _note_columns(self, cursor: apsw.Cursor, _sql: str, _parameters: object) -> bool:
        if columns := cursor.get_description():
            if self.names:
                raise FlowFault("SQLite: a query can have only one statement that gives rows")
            self.names = [name for name, _ in columns]
            self.declared_types = [(declared or "").upper() for _, declared in columns]
        return True

    def attempt(self, work: Callable[..., Result], *arguments: object) -> Result:
        self._files.denial = None
        try:
            return work(*arguments)
        except KeyError as error:
            raise FlowFault(f"SQLite: there is no value for the parameter {error.args[0]}") from None
        except OverflowError:
            raise FlowFault("SQLite: an integer must fit in 64 bits with its sign") from None
        except TypeError as error:
            problem = "a parameter must be none, a number, a string or a [u8]" if "binding" in str(error) else error
            raise FlowFault(f"SQLite: {problem}") from None
        except UnicodeDecodeError:
            raise FlowFault("SQLite: the text is not UTF-8; select it with CAST(... AS BLOB)") from None
        except apsw.Error as error:
            raise self._files.denial or FlowFault(f"SQLite: {error}") from None

    def start(self, sql: str, parameters: Any) -> list[object]:
        self.names, self.declared_types, self._batch_rows = [], [], _FIRST_BATCH_ROWS
        self.cursor.execute(sql, parameters)
        return self.batch()

    def batch(self) -> list[object]:
        """The names, some rows end to end, and whether more may come. The program's own limits then bound a result."""
        asked = self._batch_rows
        rows = list(islice(self.cursor, asked))
        has_more = len(rows) == asked
        if has_more:
            row_bytes = sum(len(value) + 16 if isinstance(value, str | bytes) else 16 for value in rows[-1])
            self._batch_rows = max(min(asked * 4, _BATCH_BYTES // row_bytes), 1)
        return [self.names, list(chain.from_iterable(rows)), has_more]

    def abandon_query(self) -> None:
        """One that is left between batches would still hold its lock."""
        unfinished, self.cursor = self.cursor, self.connection.cursor()
        self.cursor.exec_trace = self._note_columns
        unfinished.close()

    def run(self, statements: Callable[[Any, Any], Iterator[object]], sql: str, parameters: Any) -> int:
        before = self.connection.total_changes()
        for _ in statements(sql, parameters):
            pass
        return self.connection.total_changes() - before

    def close(self) -> None:
        if hasattr(self, "connection"):
            self.connection.close(True)
        self._files.unregister()


def _authorise(action: int, subject: str | None, *_details: str | None) -> int:
    # A URI could name another VFS than the guarded one. The subject is None where it is an expression.
    is_uri = action == apsw.SQLITE_ATTACH and (_READS_URIS if subject is None else subject.startswith("file:"))
    if is_uri or (action == apsw.SQLITE_PRAGMA and str(subject).lower() in _FOLDER_PRAGMAS):
        return apsw.SQLITE_DENY
    return apsw.SQLITE_OK


def _bound(parameters: object) -> object:
    if not isinstance(parameters, list | dict):
        raise FlowFault("SQLite: the parameters must be an array or a map")
    return parameters


def sqlite_open(bridge: Bridge, path: str, read_only: bool, wait: float) -> str:
    if not path or path.startswith("file:"):
        raise ValueError('give a path or ":memory:"; a URI is not taken')
    if path != ":memory:":
        require_access(bridge.permissions, path, not read_only)
        os.stat(path if read_only else os.path.dirname(os.path.realpath(path)))
    database = Database(bridge, path, read_only, wait)
    try:
        database.attempt(database.run, database.connection.execute, "SELECT 1 FROM sqlite_schema LIMIT 1", ())
    except FlowFault as fault:
        database.close()
        raise FlowFault(f"{fault.message} (opening {path})") from None
    return bridge.hold(database)


def sqlite_execute(database: Database, sql: str, parameters: object) -> list[int]:
    """Gives the number of rows that were changed, and the last row ID."""
    changed = database.attempt(database.run, database.connection.execute, sql, _bound(parameters))
    return [changed, database.connection.last_insert_rowid()]


def sqlite_execute_many(database: Database, sql: str, rows: list[object], width: int) -> int:
    """With a `width`, the rows are end to end."""
    each = zip(*[iter(rows)] * width, strict=True) if width else map(_bound, rows)
    return database.attempt(database.run, database.connection.executemany, sql, each)


def sqlite_query(database: Database, sql: str, parameters: object) -> list[object]:
    return database.attempt(database.start, sql, _bound(parameters))


def sqlite_fetch(database: Database) -> list[object]:
    return database.attempt(database.batch)


def sqlite_declared_types(database: Database) -> list[str]:
    """Of the columns of the last query."""
    return database.declared_types


def sqlite_abandon(database: Database) -> None:
    database.attempt(database.abandon_query)


def sqlite_in_transaction(database: Database) -> bool:
    return database.connection.in_transaction
