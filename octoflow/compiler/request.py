"""What can be asked of the compiler, and what comes back. selfhost/driver/request.flow is the other side."""

from __future__ import annotations

from itertools import count

from octoflow.compiler.sources import checked_source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from octoflow.compiler.unit import Unit

# In the order of the enums Aim and Emit.
AIMS = ("runtime", "run", "check", "kernel")
EMITS = ("tokens", "syntax", "ast", "names", "types", "check", "lowered", "ir", "layout", "wasm", "spirv")

# A stack frame has 8 bits for its unit. Kernels that a program compiles take the multiples of this, and no other does.
GUEST_UNITS = 256

GUEST_PATH = "<source>"
LIBRARY_GUEST_PATH = "<library>"  # of a guest that the library has written, which counts as part of it

new_key = count(1).__next__


class Placement:
    """Where a unit will live. selfhost/check/goal.flow explains the fields."""

    def __init__(self, number: int, static_base: int, late_base: int, table_base: int) -> None:
        self.number = number
        self.static_base = static_base
        self.late_base = late_base
        self.table_base = table_base

    def __repr__(self) -> str:
        return f"Placement({self.number}, {self.static_base}, {self.late_base}, {self.table_base})"


class Request:
    """One compilation of the file at `path`, or of `text` under that name.

    `emit` names the last pass to run; "tokens", "syntax" and "ast" look at that one file alone. `kernel`,
    `argument_types` and `missing` are as in a Goal, and a `kernel` of 0 is the file's last. `pinned` holds files to
    use in place of those on disk, with None for one that is absent. `resume_at` is as in a Goal, and `addresses` says
    where a session's earlier units have put its declarations; the `request` of the unit that is made has those of its
    own text. `held_types` gives a late kernel the types of a session's globals, by address. `places` has the path and
    byte offset of each function that `argument_types` refers to. `guest` is the path of a further file, which then has
    the kernel. If the request `surveys`, the output is that kernel's facts as JSON, or else its loops'.

    SPIR-V that `blames` says why and where a thread failed; without that it is quicker to compile and to run.
    `carried` is text for SPIR-V to carry. Unless a request is `lasting`, only `compile_stored` puts it on disk, and its
    passes are not timed. The compiler keeps the IR of recent requests with a `key` from `new_key`: asked again with
    another `emit`, it may then run only that last pass, and give no unit. `hasty` Wasm has no SIMD forms.

    A file in `links` imports only what it is given there: for each name, a pinned file or one in the library. A request
    that `watches_asserts` is for tests: a comparison that fails an assert shows its values.
    """

    def __init__(
        self,
        path: str,
        text: str | None = None,
        include: Iterable[str] = (),
        aim: str = "run",
        emit: str = "wasm",
        placement: Placement | None = None,
        kernel: int = 0,
        argument_types: Iterable[int] = (),
        missing: int = 0,
        optimise: bool = True,
        verify: bool = False,
        carried: str = "",
        blames: bool = True,
        pinned: dict[str, bytes | None] | None = None,
        resume_at: int = -1,
        addresses: dict[tuple[str, str], int] | None = None,
        held_types: dict[int, int] | None = None,
        lasting: bool = True,
        key: int = 0,
        hasty: bool = False,
        places: Iterable[tuple[str, int]] = (),
        guest: str = "",
        surveys: bool = False,
        links: dict[str, dict[str, str]] | None = None,
        watches_asserts: bool = False,
    ) -> None:
        if aim not in AIMS or emit not in EMITS:
            raise ValueError(f"aim is one of {', '.join(AIMS)}, and emit one of {', '.join(EMITS)}")
        self.path = path
        self.include = tuple(include)
        self.aim = aim
        self.emit = emit
        self.placement = placement
        self.kernel = kernel
        self.argument_types = tuple(argument_types)
        self.missing = missing
        self.optimise = optimise
        self.verify = verify
        self.carried = carried
        self.blames = blames
        self.pinned = dict(pinned or {})
        self.resume_at = resume_at
        self.addresses = dict(addresses or {})
        self.held_types = dict(held_types or {})
        self.lasting = lasting
        self.key = key
        self.hasty = hasty
        self.places = tuple(places)
        self.guest = guest
        self.surveys = surveys
        self.links = links or {}
        self.watches_asserts = watches_asserts
        if text is not None:
            self.pinned[path] = checked_source(path, text.encode(errors="surrogatepass"))

    def changed(self, **fields: Any) -> Request:
        copy = object.__new__(Request)  # which is several times quicker than passing every field
        vars(copy).update(vars(self), **fields)
        return copy


class Reply:
    """`output` is a dump or Wasm. `spirv` holds (kernel, function number, module), and `phases` seconds by pass.

    `statics` is the unit's static data if the request has a key, and its Wasm then has none. `open_kernel` is the name,
    parameter count and argument count of a last kernel that lacks annotations; unless the two agree, nothing more comes
    of the request. `is_stored` says that a later process can find this reply. `links` has the file that each
    `use` found, by importer and name; the store does not keep it.
    """

    def __init__(self, output: bytes, spirv: list[tuple[str, int, bytes]], phases: dict[str, float]) -> None:
        self.output = output
        self.spirv = spirv
        self.phases = phases
        self.unit: Unit | None = None
        self.statics = b""
        self.is_stored = False
        self.links: dict[tuple[str, str], str] = {}
        self.open_kernel: tuple[Any, ...] = ()
