"""How a .flow program fails or ends. Every run imports this file, so it imports nothing."""

# Exit statuses. The last two are how shells report the signals.
FAILED = 1
REFUSED = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


class FlowFault(Exception):
    """A run-time error, which `try` may catch."""

    def __init__(self, message: str, stack: list[tuple[str, int, int]] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.stack = stack or []  # (path, line, column), innermost first, without library frames


class FlowExit(BaseException):
    """The program called `exit`."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code


class SourceError(Exception):
    """The program is refused. Lines and columns count from 1; columns count code points."""

    def __init__(self, path: str, line: int, column: int, message: str) -> None:
        super().__init__(f"{path}:{line}:{column}: {message}")
        self.path = path
        self.line = line
        self.column = column
        self.message = message
