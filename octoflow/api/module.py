"""Loading .flow source, and calling its functions. See docs/python.md."""

from __future__ import annotations

import os
import struct
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Self

from octoflow.api.caller import FAILURES, Caller, Entry
from octoflow.api.errors import as_flow_error
from octoflow.api.mailbox import FLOAT, INT, WORD
from octoflow.api.program import Program
from octoflow.api.signatures import Signature
from octoflow.compiler.sources import checked_source, read_source
from octoflow.context import Context
from octoflow.permissions import Permissions

Path = str | os.PathLike[str]
Files = dict[str, bytes | None]

_STRING_PATH = "<string>.flow"
_HOT_CALLS = 100
_UNCHECKED = {float: ("", "any", "float"), int: ("", "any", "int", "float"), bool: ("", "any", "bool", "int", "float")}

_modules: weakref.WeakValueDictionary[bytes, Module] = weakref.WeakValueDictionary()  # by their names in pickles
_unpickled: deque[Module] = deque(maxlen=32)  # kept, since a worker gets the same function with each task


def load(
    path: Path,
    *,
    device: str | int | None = None,
    allow: Iterable[str] = (),
    include: Iterable[Path] = (),
    context: Context | None = None,
) -> Module:
    """Check a file, and run its top level.

    `device` ("auto", "cpu", "gpu" or a number), `allow` (such as ["read=data"]) and `include` are as on the command
    line. A `context` takes the place of the first two, and closes the module with itself.
    """
    try:
        text = read_source(os.fspath(path))
        name = os.path.realpath(path).removesuffix(".flow") + ".flow"
        return Module(name, {name: text}, _folders(include), _context(device, allow, context))
    except FAILURES as error:
        raise as_flow_error(error) from None


def compile(
    source: str,
    *,
    device: str | int | None = None,
    allow: Iterable[str] = (),
    include: Iterable[Path] = (),
    context: Context | None = None,
) -> Module:
    """As `load`, for source in a string. Its imports are sought in the working folder first."""
    if not isinstance(source, str):
        raise TypeError(f"the source must be a str, not {type(source).__name__}; `load` takes a path")
    try:
        files: Files = {_STRING_PATH: checked_source(_STRING_PATH, source.encode(errors="surrogatepass"))}
        return Module(_STRING_PATH, files, _folders(include), _context(device, allow, context))
    except FAILURES as error:
        raise as_flow_error(error) from None


def _folders(include: Iterable[Path]) -> tuple[str, ...]:
    return tuple(map(os.path.abspath, [include] if isinstance(include, str | os.PathLike) else include))


def _context(device: str | int | None, allow: Iterable[str], context: Context | None) -> Context:
    if context is None:
        return Context("auto" if device is None else device, allow=allow)
    if device is not None or allow:
        raise ValueError("a context has its own device and permissions")
    return context


class Module:
    """Its attributes are the file's functions, kernels and stages. Globals keep their values from call to call.

    Its memory is freed with the last reference to it, or at the end of a `with`.
    """

    def __init__(
        self, path: str, files: Files, include: tuple[str, ...], context: Context, identity: bytes = b""
    ) -> None:
        program = Program(context, path, files, include)
        self._caller = caller = Caller(program, context.on_close)
        self._origin = identity or os.urandom(16), path, files, include
        self._settings = context.options.device, context.quota.limit, context.permissions
        try:
            with caller.lock:
                program.run_top_level()
        except BaseException as error:  # noqa: BLE001 - it is raised again
            caller.close()
            raise caller.explained(error) from None
        self._signatures = program.declarations.functions
        _modules[self._origin[0]] = self

    def __getattr__(self, name: str) -> Function:
        if name not in vars(self).get("_signatures", ()):
            raise AttributeError(f"the module has no function {name!r}", name=name, obj=self)
        setattr(self, name, function := Function(self, self._signatures[name]))
        return function

    def __dir__(self) -> list[str]:
        return list(self._signatures)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._caller.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (*self._origin, *self._settings)

    def __repr__(self) -> str:
        return f"<octoflow module {self._origin[1]}>"


def _unpickle(
    identity: bytes,
    path: str,
    files: Files,
    include: tuple[str, ...],
    device: str | int,
    gpu_memory: int | None,
    permissions: Permissions,
) -> Module:
    module = _modules.get(identity)
    if module is None or module._caller.refusal:
        try:
            context = Context(device, gpu_memory)
            context.permissions = permissions
            _unpickled.append(module := Module(path, files, include, context, identity))
        except FAILURES as error:
            raise as_flow_error(error) from None
    return module


class _ScalarEntry:
    """For arguments that need no check. Once it is hot, a brief one runs `here`, on the caller's thread."""

    def __init__(self, entry: Entry) -> None:
        self.pack, self.address = entry
        self.calls = 0
        self.here: Callable[[int], int] | None = None


class Function:
    """It is compiled for the types of its arguments at the first call with those types."""

    def __init__(self, module: Module, signature: Signature) -> None:
        self.__name__ = self.__qualname__ = signature.name
        self.__doc__ = str(signature)
        self._module = module
        self._caller = module._caller
        self._signature = signature
        self._scalar_entries: dict[tuple[object, ...], _ScalarEntry] = {}  # by the arguments' types and names

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        given = (*values, *named.values()) if named else values
        key = (*map(type, given), *named)
        caller = self._caller
        if scalar := self._scalar_entries.get(key):
            with caller.lock:
                if not caller.refusal and not caller.chores:
                    mailbox = caller.mailbox
                    try:
                        if scalar.here:
                            kind = mailbox.exchange_here(scalar.here, scalar.pack, scalar.address, given)
                        else:
                            scalar.calls += 1
                            if scalar.calls == _HOT_CALLS:
                                scalar.here = caller.program.brief_form(scalar.address)
                            kind = mailbox.exchange(scalar.pack, scalar.address, given)
                    except struct.error:  # an int is too large, as the long way will say
                        pass
                    except BaseException as error:  # noqa: BLE001 - it is raised again
                        caller.recover()
                        raise caller.explained(error) from None
                    else:
                        if kind == FLOAT:
                            return mailbox.floats[WORD]
                        return mailbox.words[WORD] if kind == INT else caller.result(kind)
        result, entry = caller.call(self._signature, values, named)
        if all(type(value) in _UNCHECKED for value in given):
            parameters = self._signature.bind(len(values), list(named))
            if all(each.annotation in _UNCHECKED[type(value)] for each, value in zip(parameters, given, strict=True)):
                self._scalar_entries.setdefault(key, _ScalarEntry(entry))
        return result

    def on_device(self, /, *values: Any, **named: Any) -> Any:
        """The same call, but arrays in the result stay where they are, as DeviceArrays, and tables as Handles."""
        return self._caller.call(self._signature, values, named, keeps=True)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._module, self.__name__)

    def __dask_tokenize__(self) -> tuple[bytes, str]:
        return self._module._origin[0], self.__name__

    def __repr__(self) -> str:
        return f"<octoflow {'kernel' if self._signature.is_kernel else 'function'} {self._signature}>"
