"""How the compiler's work is named and laid out in the store.

    ADDRESS.reply     The answer to a request. The address covers the files that the request came with; the reply lists
                      the imports that were then found or sought in vain, and holds only while they are unchanged.
    ADDRESS.kernels   A `Listing` of the kernels in a reply, with their SPIR-V once that has been wanted. This address
                      covers the imports too.

An address is the SHA-256 of source, options and compiler. It does not depend on how the main file's path was spelled.
"""

from __future__ import annotations

import marshal
import os

from octoflow import cache
from octoflow.compiler.fingerprint import fingerprint
from octoflow.compiler.request import Placement, Reply, Request
from octoflow.compiler.sources import HOME, probe
from octoflow.compiler.unit import Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from octoflow.compiler.search import Reach
    from octoflow.compiler.unit import SpirvMaker

LISTING = ".kernels"
BUILT_GUESTS = "built-guests"  # an empty entry, which says that `kernels build` has stored some
_NOT_OPTIONS = ("path", "include", "pinned", "lasting", "key")


def _place(path: str) -> str:
    return path if path.startswith("<") else os.path.abspath(path)


def _may_import(request: Request) -> bool:
    """False only if no word of the main file, or of the guest, ends in `use`."""
    for path in (request.path, request.guest):
        text, at = request.pinned.get(path) or b"", 0
        while at := text.find(b"use", at) + 1:
            if not text[at + 2 : at + 3].isalnum():
                return True
    return False


def _address(request: Request, *setting: object) -> str:
    options = [field for field in vars(request).items() if field[0] not in _NOT_OPTIONS]
    files = sorted({_place(path): text for path, text in request.pinned.items()}.items())
    folders = [*map(_place, request.include)] if _may_import(request) else []
    names = [_place(request.path), *((path, text is None) for path, text in files)]
    heading = ascii((fingerprint(), HOME, options, folders, names, setting))
    return cache.digest(heading.encode(), *(text or b"" for _, text in files))


def kernels_address(request: Request, stage0: bool = False) -> str:
    """Of the request of a unit, which holds its imports."""
    return _address(request.changed(emit="spirv", hasty=False), stage0)


def reply_name(request: Request, stage0: bool) -> str:
    # Imports from several folders cannot be told apart by their paths, and so cannot be respelled.
    spelling = (request.path, request.include) if request.include and _may_import(request) else ()
    return _address(request, stage0, request.key != 0, spelling) + ".reply"


def pack_reply(request: Request, reply: Reply) -> bytes | None:
    """None if the reply may depend on imports that it does not list."""
    if not reply.unit and len(request.pinned) == 1 and _may_import(request):
        return None
    unit, output = (reply.unit.to_bytes(), b"") if reply.unit else (None, reply.output)
    return marshal.dumps((request.path, unit, output, reply.spirv, reply.statics, reply.open_kernel))


def find_reply(name: str, request: Request, reach: Reach | None, make_spirv: SpirvMaker) -> Reply | None:
    if not (data := cache.read(name)):
        return None
    main_path, packed_unit, output, spirv, statics, open_kernel = marshal.loads(data)
    unit = packed_unit and Unit.from_bytes(packed_unit, request.changed(path=main_path), make_spirv)
    if unit and main_path != request.path and not (unit := unit.respelled(request.path)):
        return None
    for path, text in unit.request.pinned.items() if unit else ():
        if path not in request.pinned:
            is_allowed = reach is None or reach.allows(os.path.realpath(path))
            if (probe(path) if is_allowed else None) != text:
                return None
    reply = Reply(unit.wasm if unit else output, spirv, {})
    reply.unit, reply.statics, reply.open_kernel, reply.is_stored = unit, statics, open_kernel, True
    return reply


class Listing:
    """The kernels of one unit. `names` and `modules` are by function; `notes` is what a manifest said, by name."""

    def __init__(self, address: str, request: Request) -> None:
        self.address = address
        self.request = request
        self.path = _place(request.path)
        self.compiler = fingerprint()
        self.names: dict[int, str] = {}
        self.modules: dict[int, bytes] = {}
        self.notes: dict[str, dict[str, str]] = {}

    @classmethod
    def find(cls, address: str) -> Listing | None:
        if not (data := cache.read(address + LISTING)):
            return None
        fields: dict[str, Any] = marshal.loads(data)
        request = fields.pop("request")
        listing = cls(address, Request("").changed(**request | {"placement": Placement(**request["placement"])}))
        vars(listing).update(fields)
        return listing

    @classmethod
    def of(cls, request: Request, stage0: bool = False) -> Listing:
        """The one in the store, or else an empty one."""
        address = kernels_address(request, stage0)
        return cls.find(address) or cls(address, request)

    def add(self, reply: Reply) -> None:
        self.names |= {function: name for name, function in (reply.unit.entries if reply.unit else ())}
        self.names |= {function: name for name, function, _ in reply.spirv}
        self.modules |= {function: module for _, function, module in reply.spirv}

    def save(self) -> bool:
        request = vars(self.request) | {"placement": vars(self.request.placement), "key": 0}
        return cache.write(self.address + LISTING, marshal.dumps(vars(self) | {"request": request}))
