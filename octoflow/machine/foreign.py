"""The host's side of stdlib/runtime/foreign.flow. Each C function gets a request of its own, which only unpacks."""

import struct

from octoflow.machine.machine import Machine
from octoflow.services import Bridge
from octoflow.services.foreign import TYPES, find_function

_FIRST_REQUEST = 1000
_WORDS = {"f32": "d", "f64": "d", "u64": "Q"}  # any other is "q"


def bind_extern(machine: Machine, library: object, declaration: object) -> list[object]:
    assert isinstance(machine.bridge, Bridge)
    function = find_function(machine.bridge, str(library), str(declaration))
    call, memory = function.call, machine.memory.view
    unpack = struct.Struct("".join(_WORDS.get(kind, "q") for kind in function.types)).unpack_from
    pack = struct.Struct(_WORDS.get(function.result, "q")).pack_into

    def with_result(words: int, _b: int, _c: int) -> int:
        pack(memory, words, call(*unpack(memory, words)))
        return 0

    def without_result(words: int, _b: int, _c: int) -> int:
        call(*unpack(memory, words))
        return 0

    request = max(_FIRST_REQUEST, *machine.requests) + 1
    machine.requests[request] = without_result if function.result == "void" else with_result
    binding: list[object] = [request, machine.memory.address, list(TYPES).index(function.result)]
    for kind, complaint in zip(function.types, function.complaints, strict=True):
        binding += [list(TYPES).index(kind), complaint]
    return binding
