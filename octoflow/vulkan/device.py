"""An open device: buffers, transfers and dispatches, safe to call from any thread."""

import os
import threading
from collections.abc import Callable
from weakref import WeakSet

from octoflow import cache
from octoflow.quota import Quota
from octoflow.vulkan import api
from octoflow.vulkan.adapter import Adapter
from octoflow.vulkan.allocation import Allocator
from octoflow.vulkan.api import NULL, ffi, lib
from octoflow.vulkan.commands import ARGUMENTS_SIZE, Grid, Queue, Reach
from octoflow.vulkan.errors import Unsupported, VulkanError
from octoflow.vulkan.host_imports import HostImports
from octoflow.vulkan.instance import Instance
from octoflow.vulkan.pipeline import Pipeline, Pipelines
from octoflow.vulkan.pool import Buffer, Pool
from octoflow.vulkan.pools import Pools
from octoflow.vulkan.reports import Listener, Reports
from octoflow.vulkan.spirv import needs_of
from octoflow.vulkan.status import Status
from octoflow.vulkan.transfers import SMALLEST_IMPORTED, Transfers

_CLEAN = Status(None, False)
_MOST_IDLE_PIPELINES = 128

# The probe kernel's arguments, as u64 by offset: a grid and a block of one thread, the passes of the closing loop
# that notices a cut, and those of the loop before it, which are twice what the drivers that cut allow.
_PROBE_SIZE = 256
_PROBE_ARGUMENTS = dict.fromkeys(range(8, 88, 8), 1) | {56: 4, 192: 131072}

_devices: "WeakSet[Device]" = WeakSet()


def forget_host_pages(address: int, size: int) -> None:
    """For every device, before other pages are mapped at these addresses."""
    for device in list(_devices):
        device.forget_host(address, size)


def _disown_all() -> None:
    for device in _devices:
        device.queue.failure = "the device belongs to the process that this one was forked from"
        device.lock._at_fork_reinit()  # type: ignore[attr-defined]  # another thread may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


class _Access:
    """`with` this lets one thread at a time use a device, provided that it still works."""

    def __init__(self, queue: Queue, lock: threading.RLock) -> None:
        self._queue = queue
        self._lock = lock

    def __enter__(self) -> None:
        self._lock.acquire()
        if self._queue.failure:
            self._lock.release()
            raise VulkanError(self._queue.failure)

    def __exit__(self, *_exception: object) -> None:
        self._queue.abandon = None
        self._lock.release()


class Device:
    """Operations take effect in the order of the calls, though some only reach the device with a later one."""

    def __init__(self, instance: Instance, adapter: Adapter) -> None:
        assert adapter.queue_family is not None
        limits = adapter.limits
        self.adapter = adapter
        self.name = adapter.name
        self.driver = adapter.driver
        self.is_hardware = adapter.is_hardware
        self.features = adapter.features
        self.max_block = adapter.max_block
        self.max_shared_bytes: int = limits.maxComputeSharedMemorySize
        self.bytes_uploaded = self.bytes_downloaded = self.dispatches = 0

        self._instance = instance
        self._handle = adapter.create_device()
        self._allocator = Allocator(instance, adapter, self._handle)
        self.queue = self._new_queue(adapter)
        self.lock = threading.RLock()  # hold it to keep several operations together
        self.pools = Pools(self._allocator, self.queue, self.lock)
        self.pool = self.pools.join(Quota())  # for those who name none
        self._allocator.when_full = self.pools.release_empty_slabs
        alignment = adapter.import_alignment if "host_import" in self.features else 0
        self._imports = HostImports(self._allocator, self.queue, alignment)
        self._transfers = Transfers(self.queue, self._imports)
        self._pipelines = Pipelines(self._handle, adapter.identity(), limits, adapter.is_hardware)
        self._idle: dict[Pipeline, None] = {}  # lasting ones that nobody holds, the oldest first
        self._access = _Access(self.queue, self.lock)
        self.reports = Reports(self._allocator, self.queue, self._transfers)

        self._probe_entry = cache.digest(adapter.identity()) + ".loops"
        remembered = cache.read(self._probe_entry)
        self.cuts_loops = None if remembered is None else remembered == b"cuts"  # None until `probe` has found out
        _devices.add(self)

    def _new_queue(self, adapter: Adapter) -> Queue:
        return Queue(self._handle, adapter, self._allocator)

    @property
    def usable(self) -> bool:
        """False once the device is lost or closed, and in a forked child, which must open one of its own."""
        return self.queue.failure is None

    def allocate(self, size: int, pattern: bytes | None = None, pool: Pool | None = None) -> Buffer:
        """With a `pattern`, it is filled as by `fill`."""
        with self.lock:
            if self.queue.failure:
                raise VulkanError(self.queue.failure)
            buffer = (pool or self.pool).allocate(size)
            if pattern:
                self._transfers.fill(buffer, 0, size, pattern)
            return buffer

    def upload(
        self, buffer: Buffer, host_address: int, size: int, offset: int = 0, *, lasting: bool = True, waits: bool = True
    ) -> bool:
        """Copy host memory as it is now. Gives True if that must stay so until the next submission has ended.

        That is never so if it `waits`. A big range may stay pinned until `forget_host`. Pass `lasting=False` if it
        could be unmapped before then.
        """
        with self._access:
            done = self._move_imported(buffer, offset, host_address, size, lasting, to_device=True)
            if done and waits:
                self.queue.finish()
            self._transfers.upload_staged(buffer, offset + done, ffi.cast("char *", host_address + done), size - done)
            self.bytes_uploaded += size
            return done > 0 and not waits

    def download(
        self,
        buffer: Buffer,
        host_address: int,
        size: int,
        offset: int = 0,
        *,
        lasting: bool = True,
        abandon: Callable[[], bool] | None = None,
    ) -> None:
        """Copy `size` bytes from `offset` in the buffer, and `finish`. `lasting` is as for `upload`."""
        with self._access:
            self.queue.abandon = abandon
            done = self._move_imported(buffer, offset, host_address, size, lasting, to_device=False)
            self._transfers.download_staged(buffer, offset + done, ffi.cast("char *", host_address + done), size - done)
            self.reports.check()
            self.bytes_downloaded += size

    def _move_imported(
        self, buffer: Buffer, offset: int, address: int, size: int, lasting: bool, to_device: bool
    ) -> int:
        buffer.check_range(self.queue, offset, size)
        if size < SMALLEST_IMPORTED or not lasting:
            return 0
        return self._transfers.move_imported(buffer, offset, address, size, to_device)

    def forget_host(self, address: int, size: int) -> None:
        """Call this before host memory is unmapped, or new memory at that address would be taken for the old."""
        if self.usable:
            with self._access:
                self._imports.forget(address, size)

    def fill(self, buffer: Buffer, size: int, offset: int = 0, pattern: bytes = bytes(8)) -> None:
        """Repeat the eight bytes of `pattern`."""
        with self._access:
            buffer.check_range(self.queue, offset, size)
            self._transfers.fill(buffer, offset, size, pattern)

    def copy(self, source: Buffer, target: Buffer, size: int, source_offset: int = 0, target_offset: int = 0) -> None:
        """The ranges may overlap."""
        with self._access:
            source.check_range(self.queue, source_offset, size)
            target.check_range(self.queue, target_offset, size)
            if source is not target or abs(source_offset - target_offset) >= size:
                self._transfers.copy(source, source_offset, target, target_offset, size)
            elif source_offset != target_offset:
                between = source.pool.allocate(size)
                self._transfers.copy(source, source_offset, between, 0, size)
                self._transfers.copy(between, 0, target, target_offset, size)
                between.free()

    def lacks(self, spirv: bytes) -> list[str]:
        """What a module needs and this device does not have."""
        needs = needs_of(spirv)
        missing = sorted(needs.features - self.features)
        if needs.shared_bytes > self.max_shared_bytes:
            missing.append(f"{needs.shared_bytes} bytes of shared memory")
        return missing

    def supports(self, spirv: bytes) -> bool:
        return not self.lacks(spirv)

    def pipeline(self, spirv: bytes, lasting: bool = True) -> Pipeline:
        """The entry point is `main`, there are no descriptor sets, and specialisation constant 0 is the block size.

        Unless it is `lasting`, a pipeline is not cached on disk, and goes once each who asked for it has released it.
        A lasting one stays until many others have been released too.
        """
        spirv = bytes(spirv)
        with self._access:
            known = self._pipelines.known
            if spirv not in known:
                if missing := self.lacks(spirv):
                    raise Unsupported(f"{self.name} lacks {', '.join(missing)}")
                known[spirv] = Pipeline(spirv, lasting)
            known[spirv].users += 1
            self._idle.pop(known[spirv], None)
            return known[spirv]

    def compile(self, pipeline: Pipeline, block: int) -> None:
        """Have the driver do now what it otherwise would at the first dispatch."""
        with self._access:
            self._pipelines.compile(pipeline, min(block, self.max_block))

    def compile_in_background(self, pipelines: list[Pipeline], block: int, threads: int) -> None:
        """The pipelines must be lasting. Closing the device waits for those that have been started."""
        with self._access:
            self._pipelines.compile_in_background(pipelines, block, threads)

    def release(self, pipeline: Pipeline) -> None:
        pipeline.users -= 1
        if pipeline.users == 0 and self.usable:
            with self._access:
                if pipeline.lasting:
                    self._idle[pipeline] = None
                    if len(self._idle) <= _MOST_IDLE_PIPELINES:
                        return
                    del self._idle[pipeline := next(iter(self._idle))]
                self.queue.finish()
                self._pipelines.destroy(pipeline)

    def dispatch(
        self,
        pipeline: Pipeline,
        arguments: bytearray,
        threads: int,
        block: int,
        exact_blocks: bool = False,
        *,
        first: int = 0,
        abandon: Callable[[], bool] | None = None,
    ) -> Status:
        """Run a kernel and wait for it. See `record` and `finish`."""
        troubles: list[Status] = []
        with self._access:
            self.record(pipeline, arguments, threads, block, exact_blocks, first, troubles.append)
            self.finish(abandon)
        return troubles[0] if troubles else _CLEAN

    def record(
        self,
        pipeline: Pipeline,
        arguments: bytearray | memoryview,
        threads: int,
        block: int,
        exact_blocks: bool,
        first: int,
        on_trouble: Listener,
        pool: Pool | None = None,
        reach: Reach | None = None,
    ) -> None:
        """Have a kernel run with the next submission. If it goes wrong, a later wait calls `on_trouble`.

        The first 8 bytes of `arguments` become the address of its status buffer, which comes from `pool`. With
        `exact_blocks`, which kernels with barriers need, a partial last block runs as a smaller workgroup instead of
        having idle threads. Threads below `first` are left out. Given its `reach`, it may run beside other steps.
        """
        if not 8 <= len(arguments) <= ARGUMENTS_SIZE:
            raise Unsupported(f"its arguments must take from 8 to {ARGUMENTS_SIZE} bytes")
        with self.lock:
            if self.queue.failure:
                raise VulkanError(self.queue.failure)
            grid = pipeline.grids.get((first, threads, block, exact_blocks))
            grid = grid or self.grid(pipeline, first, threads, block, exact_blocks)
            if pipeline.reports:
                status = self.reports.reserve(pool or self.pool, on_trouble)
                arguments[:8] = status.to_bytes(8, "little")
                reach = reach and (reach[0], [status, *reach[1]])
            self.queue.add_kernel(grid, arguments, reach)
            self.dispatches += 1

    def grid(self, pipeline: Pipeline, first: int, threads: int, block: int, exact_blocks: bool) -> Grid:
        if threads < 0 or block < 1:
            raise ValueError(f"cannot run {threads} threads in blocks of {block}")
        if block > self.max_block:
            raise Unsupported(f"{self.name} allows blocks of at most {self.max_block} threads, not {block}")
        with self._access:
            if self._pipelines.known.get(pipeline.spirv) is not pipeline:
                raise ValueError("the pipeline belongs to another device")
            return self._pipelines.plan(pipeline, first, threads, block, exact_blocks)

    def start(self) -> None:
        """Submit what has been recorded, without waiting for it, if the device has nothing else to do."""
        with self._access:
            if self.queue.is_idle():
                self.queue.submit()

    def finish(self, abandon: Callable[[], bool] | None = None) -> None:
        """Wait for the recorded kernels. If `abandon` turns true during a long wait, the device is given up."""
        queue = self.queue
        with self.lock:
            if queue.failure:
                raise VulkanError(queue.failure)
            queue.abandon = abandon
            try:
                self.reports.check()
            finally:
                queue.abandon = None

    def probe(self, spirv: bytes) -> bool:
        """Whether the driver silently cuts long loops short. Only the first call for each driver runs the kernel."""
        with self._access:
            if self.cuts_loops is None:
                arguments = bytearray(_PROBE_SIZE)
                for offset, value in _PROBE_ARGUMENTS.items():
                    arguments[offset : offset + 8] = value.to_bytes(8, "little")
                self.cuts_loops = self.dispatch(self.pipeline(spirv), arguments, 1, 1).cut
                self.pool.release_empty_slabs()
                self.dispatches -= 1  # it is not the program's, and counts should not depend on the cache
                cache.write(self._probe_entry, b"cuts" if self.cuts_loops else b"runs")
            return self.cuts_loops

    def close(self) -> None:
        """Release everything. A lost or inherited device is only dropped, since calling its driver could hang."""
        if not self.usable:
            return
        with self._access:
            self.queue.finish()
            self.queue.failure = "the device is closed"
            self._pipelines.close()
            self.queue.close()
            self._allocator.close()
            lib.vkDestroyDevice(self._handle, NULL)
            self._instance.close()
            api.check(0, "close the device")
