"""The host's side of stdlib/gpu.flow: buffers, chains and queues that a program manages itself.

Whatever cannot be done on a device is declined, and the program then does it in the ordinary way.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from bootstrap.errors import FlowFault
from octoflow import trace
from octoflow.kernels import layout
from octoflow.kernels.chains import UNPACED, Chain
from octoflow.kernels.job import Job

if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.kernels.code import Code
    from octoflow.kernels.job import Words
    from octoflow.kernels.launcher import Launcher
    from octoflow.kernels.offload import Offload
    from octoflow.kernels.options import KernelOptions
    from octoflow.vulkan import Status

_FAULT_WORDS = 6
_DECLINED, _STARTED, _ONE_AT_A_TIME = range(3)  # as in stdlib/gpu.flow


class Manual:
    """Chains are known by the address of a string, and queues by a number. Offsets and sizes are in bytes."""

    def __init__(self, launcher: Launcher, words: Words, code: Code, options: KernelOptions) -> None:
        self._launcher = launcher
        self._words = words
        self._code = code
        self._options = options
        self._chains: dict[int, Chain] = {}
        self._submitted: dict[int, int] = {}  # by queue, the number of its last submission
        self._faults: dict[int, tuple[Chain, int, tuple[int, ...]]] = {}  # by queue, its first
        self._verbs: dict[str, Callable[..., object]] = {
            "send": self._send,
            "write": self.write,
            "read": self.read,
            "replay": self._replay,
            "restore": lambda name, index: self._chains[name].restore(index),
            "ran": lambda name, index: launcher.with_device(self._chains[name].note_run, index),
            "failed": self._note_failure,
            "is finished": self._is_finished,
            "wait": self._wait,
            "memory": lambda: [options.quota.used, options.quota.peak, options.quota.limit],
            "release": lambda: launcher.with_device(lambda offload: offload.pool.release_empty_slabs()),
        }

    def serve(self, verb: str, *arguments: Any) -> object:
        return self._verbs[verb](*arguments)

    # Buffers

    def _send(self, array: int) -> bool:
        offload = self._launcher.open_device()
        return bool(offload and self._launcher.with_device(lambda offload: offload.residence.send(array)))

    def write(self, array: int, offset: int, address: int, size: int, is_ours: bool = True) -> bool:
        """`address` is in the machine's memory if it `is_ours`, and otherwise in the process's."""
        return self._move(array, offset, address, size, is_ours, to_device=True)

    def read(self, array: int, offset: int, address: int, size: int, is_ours: bool = True) -> bool:
        return self._move(array, offset, address, size, is_ours, to_device=False)

    def _move(self, array: int, offset: int, address: int, size: int, is_ours: bool, to_device: bool) -> bool:
        def move(offload: Offload) -> bool:
            from octoflow.vulkan import VulkanError

            try:
                offload.residence.move(array, offset, address + self._words.base * is_ours, size, to_device)
            except VulkanError:
                return False
            finally:
                if not is_ours:
                    offload.device.forget_host(address, size)
            return True

        return bool(self._words.place(array) & layout.PLACE_COPIED and self._launcher.with_device(move))

    # Chains

    def record(self, name: int, *_unused: int) -> int:
        if name not in self._chains:
            self._chains[name] = Chain(self._words, self._code, self._note_trouble)
        self._chains[name].add(Job(self._words, 0))
        return 0

    def drop(self, name: int, *_unused: int) -> int:
        if chain := self._chains.pop(name, None):
            self._launcher.in_collector(chain.close)
        return 0

    def _replay(self, name: int, queue: int) -> int:
        chain = self._chains[name]
        if chain.flags & layout.KERNEL_ON_CPU:
            return _DECLINED
        is_wanted = self._options.forces_device or chain.flags & layout.KERNEL_ON_GPU
        if not (is_wanted or any(self._words.place(array) & layout.PLACE_COPIED for array in chain.arrays)):
            return _DECLINED
        return (self._launcher.open_device() and self._launcher.with_device(self._submit, chain, queue)) or _DECLINED

    def _submit(self, offload: Offload, chain: Chain, queue: int) -> int:
        from octoflow.vulkan import OutOfDeviceMemory, Unsupported, VulkanError

        device = offload.device
        if chain.queue != queue and chain.queue in self._submitted:
            offload.wait()  # so that a fault of its last run goes to the right queue
        if not device.usable:
            return _DECLINED
        chain.queue = queue
        try:
            with trace.span("launch", f"chain of {len(chain.launches)}"):
                refusal = chain.run(offload)
        except VulkanError as error:
            if device.usable and not isinstance(error, OutOfDeviceMemory | Unsupported):
                raise
            offload.residence.forget_unfilled(list(chain.arrays))
            refusal = str(error)
        if refusal is not None:
            self._launcher.explain_once(f"a chain runs one launch at a time: {refusal}")
            return _ONE_AT_A_TIME if refusal == UNPACED else _DECLINED
        self._submitted[queue] = offload.device.queue.submissions
        self._options.counters.dispatches += len(chain.launches)
        return _STARTED

    # Queues

    def _note_trouble(self, chain: Chain, index: int, status: Status) -> None:
        self._faults.setdefault(chain.queue, (chain, index, status.as_words()))

    def _note_failure(self, name: int, index: int, queue: int) -> None:
        fault = tuple(self._words.run(layout.JOB_FAULT, _FAULT_WORDS))
        self._launcher.with_device(lambda offload: offload.wait())  # an earlier fault comes first
        self._faults.setdefault(queue, (self._chains[name], index, fault))

    def _is_finished(self, queue: int) -> bool:
        number = self._submitted.get(queue)
        return number is None or bool(self._launcher.with_device(lambda it: it.device.queue.has_ended(number)))

    def _wait(self, queue: int) -> int:
        """Gives the kernel that failed, with its fault at JOB_FAULT; or 0."""
        if self._submitted.pop(queue, None):
            self._launcher.with_device(lambda offload: offload.wait())
        if queue not in self._faults:
            return 0
        chain, index, fault = self._faults.pop(queue)
        self._words.put(layout.JOB_FAULT, fault)
        return chain.restore(index)

    def check_unheard(self) -> None:
        """At the end of a run, unless that has failed already."""
        if self._submitted:
            self._launcher.with_device(lambda offload: offload.wait())
        if self._faults and not isinstance(sys.exception(), FlowFault):
            words, kernel = self._words, self._wait(next(iter(self._faults)))
            name, number = words.text(words[kernel + layout.KERNEL_NAME]), words[kernel + layout.KERNEL_NUMBER]
            *_, site, via = words.run(layout.JOB_FAULT, _FAULT_WORDS)
            stack = [self._code.place_of(number, place) for place in (site, via) if place]
            raise FlowFault(f"kernel {name} failed in a queue that was never waited for; wait_for says why", stack)

    def close(self) -> None:
        for name in list(self._chains):
            self.drop(name)
