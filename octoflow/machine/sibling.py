"""Further instances of a machine's modules, over the same memory."""

from __future__ import annotations

from octoflow.engine import Linker
from octoflow.machine.layout import GUEST_SLOT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.engine import Instance, Module
    from octoflow.machine.machine import Machine

_MOST_GUESTS = 64


class Sibling:
    """For one thread at a time. Only siblings link guests: wasmtime frees an instance only with its whole store, and
    a sibling can start a new store between two calls, which the machine cannot while its program runs."""

    def __init__(self, machine: Machine, host: Callable[[int, int, int, int], int]) -> None:
        self._machine = machine
        self._host = host
        self._start()

    def _start(self) -> None:
        self._linker = Linker(self._machine.memory, self._host)
        self._instances: list[Instance] = []
        self._functions: dict[str, Callable[..., int]] = {}
        self._guests: dict[Module, object] = {}  # each one's entry in the table
        self._guest: Module | None = None

    def function(self, name: str) -> Callable[..., int]:
        """An export of the runtime, with the machine's units and its present guest linked. Ask before each call."""
        guest = self._machine.guest_module
        if len(self._guests) == _MOST_GUESTS and guest is not None and guest not in self._guests:
            self.close()
            self._start()
        if modules := self._machine.modules[len(self._instances) :]:
            self._linker.reserve(self._machine.units[-1].following().table_base)
            self._instances += map(self._linker.instantiate, modules)
        if guest is not None and guest is not self._guest:
            if guest in self._guests:
                self._linker.set_slot(GUEST_SLOT, self._guests[guest])
            else:
                self._linker.instantiate(guest)
                self._guests[guest] = self._linker.slot(GUEST_SLOT)
            self._guest = guest
        if name not in self._functions:
            self._functions[name] = self._instances[0].function(name)
        return self._functions[name]

    def main_of(self, module: Module) -> Callable[..., int]:
        """The top level of one of the machine's units."""
        self.function("main")
        return self._instances[self._machine.modules.index(module)].function("main")

    def close(self) -> None:
        self._linker.close()
        self._functions.clear()
        self._guests.clear()
