"""Why a compilation fails."""


class CompileError(Exception):
    """The program is refused. `str()` gives the whole report; `diagnostics` has (path, line, column, code, message)."""

    def __init__(self, report: str, diagnostics: list[tuple[str, int, int, str, str]] | None = None) -> None:
        super().__init__(report)
        self.diagnostics = diagnostics or []


class InternalError(CompileError):
    """The compiler itself failed."""


def refusal(path: str, line: int, column: int, code: str, message: str, hint: str = "") -> CompileError:
    """An error about a file that never reaches the compiler."""
    report = f"{path}:{line}:{column}: error[{code}]: {message}" + (f"\n  = hint: {hint}" if hint else "")
    return CompileError(report, [(path, line, column, code, message)])
