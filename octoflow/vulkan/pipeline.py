"""Turns SPIR-V into compute pipelines, and records the dispatches that cover a grid."""

import threading
from collections.abc import Iterator
from contextlib import suppress

from octoflow import cache, trace
from octoflow.vulkan import api
from octoflow.vulkan.api import NULL, CData, ffi, lib, struct, vk
from octoflow.vulkan.commands import Grid, record_barrier
from octoflow.vulkan.errors import VulkanError
from octoflow.vulkan.spirv import can_fail, has_loops

_PUSH_BYTES = 24  # three u64: the address of the arguments, the first thread, and the end of the threads
_CACHE_HEADER_BYTES = 32
_MOST_GRIDS = 64  # that a pipeline remembers
_COMPUTE_STAGE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_MOST_THREADS = 1 << 31  # in one vkCmdDispatch, so that a shader may number them in 32 bits before adding `first`
_SPREAD_SHIFT = 56  # where the spread lies in the word that holds the first thread
_WARP_BITS = 5
_LANES_AT_ONCE = 1 << 18  # measured on an H100: a few times what it holds of a kernel that needs many registers


def spread_of(threads: int, lanes: int) -> int:
    """Threads of one warp take turns once they part ways, so a small grid uses only one lane in 2 to this power."""
    return min(max((lanes // threads).bit_length() - 1, 0), _WARP_BITS)


def fold_grid(threads: int, block: int, most_x: int, most_y: int) -> Iterator[tuple[int, int, int]]:
    """The first thread and the numbers of groups along x and y of each dispatch. No group is spare."""
    done, groups = 0, -(-threads // block)
    while done < groups:
        wanted = min(groups - done, _MOST_THREADS // block)
        x = min(wanted, most_x)
        y = min(wanted // x, most_y)
        yield done * block, x, y
        done += x * y


class Pipeline:
    """A kernel on one device. The driver compiles it once for each block size, when that is first dispatched."""

    def __init__(self, spirv: bytes, lasting: bool) -> None:
        self.spirv = spirv
        self.lasting = lasting
        self.may_part = can_fail(spirv)  # a kernel without checks is a regular one, whose threads keep together
        self.loops = has_loops(spirv)
        self.reports = self.may_part or self.loops  # whether it needs a status
        self.lanes = _LANES_AT_ONCE  # a grid is spread over at most so many
        self.users = 0
        self.grids: dict[tuple[int, int, int, bool], Grid] = {}
        self.by_block: dict[int, CData] = {}
        self.compiling = threading.Lock()


class Pipelines:
    """The pipelines of one device. They share a layout, since kernels reach all their data by address."""

    def __init__(self, device: CData, identity: bytes, limits: CData, is_hardware: bool) -> None:
        self.is_hardware = is_hardware
        self.known: dict[bytes, Pipeline] = {}
        self._device = device
        self._identity = identity
        self._waiting: list[Pipeline] = []
        self._compilers: list[threading.Thread] = []
        self._most_x, self._most_y, _ = limits.maxComputeWorkGroupCount
        self._push = ffi.new("uint64_t[3]")
        pushed = struct("VkPushConstantRange", stageFlags=vk.VK_SHADER_STAGE_COMPUTE_BIT, size=_PUSH_BYTES)
        info = struct("VkPipelineLayoutCreateInfo", pushConstantRangeCount=1, pPushConstantRanges=pushed)
        self._layout = api.create("VkPipelineLayout", lib.vkCreatePipelineLayout, device, info)

    def compile_in_background(self, pipelines: list[Pipeline], block: int, threads: int) -> None:
        """The biggest go first, since they decide when all are done."""

        def work() -> None:
            with suppress(IndexError, VulkanError):  # a failure comes again at the first dispatch
                while True:
                    self.compile(self._waiting.pop(), block)

        self._waiting += sorted(pipelines, key=lambda pipeline: len(pipeline.spirv))
        for _ in range(threads):
            self._compilers.append(threading.Thread(target=work, daemon=True))
            self._compilers[-1].start()

    def compile(self, pipeline: Pipeline, block: int) -> None:
        with pipeline.compiling:
            if block not in pipeline.by_block:
                with trace.span("compile", "driver", spirv_bytes=len(pipeline.spirv), block=block):
                    self._compile(pipeline, block)

    def _compile(self, pipeline: Pipeline, block: int) -> None:
        """Each pipeline has a driver cache of its own on disk, so processes have nothing to merge."""
        if not pipeline.lasting:
            pipeline.by_block[block] = self._create(pipeline.spirv, block, NULL)
            return
        name = cache.digest(self._identity, pipeline.spirv, str(block).encode()) + ".pipeline"
        saved = cache.read(name) or b""
        info = struct("VkPipelineCacheCreateInfo", initialDataSize=len(saved), pInitialData=ffi.from_buffer(saved))
        driver_cache = api.create("VkPipelineCache", lib.vkCreatePipelineCache, self._device, info)
        try:
            pipeline.by_block[block] = self._create(pipeline.spirv, block, driver_cache)
            if not saved and len(data := self._contents(driver_cache)) > _CACHE_HEADER_BYTES:
                cache.write(name, data)
        finally:
            lib.vkDestroyPipelineCache(self._device, driver_cache, NULL)

    def _create(self, spirv: bytes, block: int, driver_cache: CData) -> CData:
        info = struct("VkShaderModuleCreateInfo", codeSize=len(spirv), pCode=ffi.from_buffer("uint32_t[]", spirv))
        module = ffi.new("VkShaderModule *")
        try:
            api.check(lib.vkCreateShaderModule(self._device, info, NULL, module), "load a SPIR-V module")
            constants = struct(
                "VkSpecializationInfo",
                mapEntryCount=2,
                pMapEntries=ffi.new("VkSpecializationMapEntry[]", [(0, 0, 4), (1, 4, 4)]),
                dataSize=8,
                pData=ffi.new("uint32_t[]", [block, int(self.is_hardware)]),
            )
            stage = struct(
                "VkPipelineShaderStageCreateInfo",
                stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
                module=module[0],
                pName=ffi.new("char[]", b"main"),
                pSpecializationInfo=constants,
            )
            info = struct("VkComputePipelineCreateInfo", stage=stage[0], layout=self._layout)
            return api.create("VkPipeline", lib.vkCreateComputePipelines, self._device, driver_cache, 1, info)
        finally:
            lib.vkDestroyShaderModule(self._device, module[0], NULL)

    def _contents(self, driver_cache: CData) -> bytes:
        size = ffi.new("size_t *")
        api.check(lib.vkGetPipelineCacheData(self._device, driver_cache, size, NULL), "save a pipeline")
        data = ffi.new("char[]", size[0])
        api.check(lib.vkGetPipelineCacheData(self._device, driver_cache, size, data), "save a pipeline")
        return bytes(ffi.buffer(data, size[0]))

    def plan(self, pipeline: Pipeline, first: int, threads: int, block: int, waits: bool) -> Grid:
        """For threads `first` up to `threads`. If the kernel `waits`, a partial last block is a smaller workgroup."""
        split = max(threads - threads % block, first) if waits else threads
        dispatches = []
        for start, end, size in ((first, split, block), (split, threads, threads - split)):
            if start < end:
                self.compile(pipeline, size)
                may_spread = self.is_hardware and not waits and size % (1 << _WARP_BITS) == 0
                spread = spread_of(end - start, pipeline.lanes) if may_spread and pipeline.may_part else 0
                for done, x, y in fold_grid((end - start) << spread, size, self._most_x, self._most_y):
                    position = start + (done >> spread) | spread << _SPREAD_SHIFT
                    dispatches.append((pipeline.by_block[size], position, end, x, y))
        layout, push = self._layout, self._push

        def record(commands: CData, arguments: int, after_barrier: bool) -> None:
            if after_barrier:
                record_barrier(commands)
            push[0] = arguments
            for handle, push[1], push[2], x, y in dispatches:
                lib.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, handle)
                lib.vkCmdPushConstants(commands, layout, _COMPUTE_STAGE, 0, _PUSH_BYTES, push)
                lib.vkCmdDispatch(commands, x, y, 1)

        if len(pipeline.grids) == _MOST_GRIDS:
            pipeline.grids.clear()
        pipeline.grids[first, threads, block, waits] = record
        return record

    def destroy(self, pipeline: Pipeline) -> None:
        pipeline.grids.clear()
        for handle in self.known.pop(pipeline.spirv).by_block.values():
            lib.vkDestroyPipeline(self._device, handle, NULL)

    def close(self) -> None:
        self._waiting.clear()
        for compiler in self._compilers:
            compiler.join()
        for pipeline in list(self.known.values()):
            self.destroy(pipeline)
        lib.vkDestroyPipelineLayout(self._device, self._layout, NULL)
