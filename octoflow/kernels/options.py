"""What a caller can choose about kernels, and what it learns afterwards."""

from __future__ import annotations

import os

from octoflow.quota import Quota

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.placement.plan import Line

# Below 32,768 elements, a fused kernel takes longer to start than the precompiled loops take to run.
_FUSION = {"auto": (32768, 3_000_000), "always": (1, 0), "defer": (1, 1 << 62), "never": (0, 0)}


class Counters:
    """The work given to Vulkan devices. A fallback is a launch that was meant for one and ran on the CPU."""

    def __init__(self) -> None:
        self.dispatches = 0
        self.compiler_dispatches = 0
        self.submissions = 0
        self.fallbacks = 0
        self.bytes_uploaded = 0
        self.bytes_downloaded = 0

    def as_dict(self) -> dict[str, int]:
        return dict(vars(self))


class KernelOptions:
    """`device` is auto, cpu, gpu or a device's number. `costs` are figures to use instead of measured ones.

    When a run ends, `explain` is given its plan in words, and `draw` the lines of that plan. A program that `overlaps`
    may get ahead of the device, so nothing may look at its memory after an error: see overlap.py.
    """

    def __init__(
        self,
        device: str | int = "auto",
        quota: Quota | None = None,
        explain: Callable[[str], object] | None = None,
        threads: int | None = None,
        counters: Counters | None = None,
        for_compiler: bool = False,
        costs: dict[str, float] | None = None,
        draw: Callable[[list[Line]], object] | None = None,
        overlaps: bool = False,
    ) -> None:
        self.device = device
        self.quota = quota or Quota()
        self.explain = explain
        self.threads = threads
        self.counters = counters or Counters()
        self.for_compiler = for_compiler
        self.costs = costs
        self.draw = draw
        self.overlaps = overlaps

    def copy(self) -> KernelOptions:
        """The counters and the quota are shared."""
        return KernelOptions(**vars(self))

    @property
    def forces_device(self) -> bool:
        return self.device not in ("auto", "cpu")

    @property
    def wants_plan(self) -> bool:
        return bool(self.explain or self.draw)

    def fusion(self) -> tuple[int, int]:
        """The shortest array that is left pending, and the nanoseconds that a fused kernel must save to be compiled."""
        chosen = "never" if self.for_compiler else os.environ.get("OCTOFLOW_FUSE", "")
        return _FUSION.get(chosen) or _FUSION["always" if self.forces_device else "auto"]

    def loop_mode(self) -> int:
        """When a loop that may be a kernel becomes one, as the Mode of stdlib/runtime/loops.flow."""
        return {"never": 0, "always": 2}.get(os.environ.get("OCTOFLOW_LOOPS", ""), 1)
