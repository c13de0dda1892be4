"""Results that have no like among Python's own types."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from octoflow.api.caller import Caller


class Cells(tuple[Any, ...]):
    """The items of a column, or of an array of objects. They are passed read-only, and come back as a list."""


class Record(dict[str, Any]):
    """A struct's fields, as items and as attributes."""

    def __init__(self, struct: str = "", fields: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        super().__init__(fields)
        self._struct = struct

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the record has no field {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_struct":
            super().__setattr__(name, value)
        else:
            self[name] = value

    def __repr__(self) -> str:
        return f"{self._struct}({', '.join(f'{name}={value!r}' for name, value in self.items())})"


class Variant(Record):
    """A member of an enum with values, such as `Variant("Shape.Circle", {"r": 2})`. `str` gives that name."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variant) and self._struct == other._struct and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return self._struct


class Handle:
    """A value that stays in its module, such as a function. It can be passed to that module's functions."""

    def __init__(self, caller: Caller, number: int, address: int, kind: str) -> None:
        self._caller = caller
        self._address = address
        self.kind = kind
        weakref.finalize(self, caller.drop_later, number).atexit = False

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} stays in its module, and cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"<octoflow {self.kind}>"


class DeviceArray(Handle):
    """An array that stays where it was computed, on a GPU or in its module's memory."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._caller.header(self._address).shape

    @property
    def dtype(self) -> Any:
        return self._caller.header(self._address).dtype

    @property
    def is_on_gpu(self) -> bool:
        return self._caller.header(self._address).is_on_gpu

    def numpy(self) -> NDArray[Any]:
        """A copy of its elements."""
        return self._caller.fetch(self._address)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a DeviceArray can only be copied to NumPy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<octoflow array of {self.dtype}, shape {self.shape}>"
