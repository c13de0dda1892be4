"""Requests for kernels that are compiled together with the running program, since they use its functions or types."""

from __future__ import annotations

from octoflow.compiler import Placement
from octoflow.compiler.request import GUEST_PATH, GUEST_UNITS, LIBRARY_GUEST_PATH, new_key
from octoflow.compiler.sources import checked_source
from octoflow.machine.layout import GUEST_SLOT, GUEST_START

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from octoflow.compiler import Request, Unit
    from octoflow.machine import Machine

_FUNCTION = 14  # Base.Function, the low byte of a closure's origin
_HOME = "// In unit "


def home_line(unit: Unit) -> str:
    """What the source of one of this unit's loops starts with."""
    return f"{_HOME}{unit.number}\n" if unit.request.resume_at >= 0 else ""


def has_functions(types: Sequence[int]) -> bool:
    return any(type & 0xFF == _FUNCTION for type in types)


class Context:
    """A program is one unit. A session has one for each entry, and a request then has the scripts of all that it uses,
    so that each function sees the declarations that it was compiled with."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def unit(self, number: int) -> Unit:
        return next(unit for unit in reversed(self._machine.units) if unit.number == number)

    def latest(self) -> Unit:
        """The program, or a session's last entry."""
        return next(unit for unit in reversed(self._machine.units) if unit.request.aim != "kernel")

    def late_request(self, kernel: int, missing: int, types: Sequence[int]) -> Request:
        """`kernel` is a unit above a node. The runtime's nodes are the same in every program."""
        main = self.unit(kernel >> 32) if kernel >> 32 else self.latest()
        free = self._machine.units[-1].following()
        placement = Placement(free.number, main.static_base, free.static_base, free.table_base)
        return self._request(main, types).changed(kernel=kernel & 0xFFFFFFFF, missing=missing, placement=placement)

    def _home(self, text: str, path: str) -> Unit:
        """The unit that a guest is compiled with. A loop's kernel names declarations by their nodes in its own."""
        if path == LIBRARY_GUEST_PATH and text.startswith(_HOME):
            return self.unit(int(text[len(_HOME) : text.index("\n")]))
        return self.latest()

    def guest_key(self, text: str, types: Sequence[int], path: str) -> tuple[int, ...]:
        """What a guest's code depends on, besides its text. A loop must see a session's globals as they are now."""
        home = self._home(text, path)
        return home.number, *types, *(self._machine.held_types(home).values() if text.startswith(_HOME) else ())

    def guest_request(self, text: str, types: Sequence[int], path: str = GUEST_PATH) -> Request:
        request = self._request(self._home(text, path), types)
        pinned = request.pinned | {path: checked_source(path, text.encode(errors="surrogatepass"))}
        return self.as_guest(request.changed(guest=path, pinned=pinned))

    def as_guest(self, request: Request) -> Request:
        assert request.placement
        placement = Placement(GUEST_UNITS, request.placement.static_base, GUEST_START, GUEST_SLOT)
        return request.changed(emit="layout", placement=placement, key=new_key())

    def _request(self, main: Unit, types: Sequence[int]) -> Request:
        places: dict[tuple[str, int], int] = {}
        units, argument_types = {main}, []
        for type in types:
            if type & 0xFF == _FUNCTION:
                units.add(unit := self.unit(type >> 8 & 0xFFFFFF))
                type = places.setdefault(unit.offset_of(type >> 32), len(places)) << 32 | _FUNCTION
            argument_types.append(type)
        request = main.request.changed(aim="kernel", argument_types=tuple(argument_types), places=tuple(places))
        if request.resume_at >= 0:
            request = request.changed(pinned={}, addresses={}, held_types={})
            for unit in sorted(units, key=lambda unit: unit.number):
                request.pinned |= unit.request.pinned
                request.addresses |= unit.request.addresses
                request.held_types |= self._machine.held_types(unit)
        return request
