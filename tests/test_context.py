"""Contexts: their isolation, and explicit work from Python. The device is Debian's lavapipe, under validation."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bootstrap.errors import FlowFault
from octoflow.context import Context
from octoflow.kernels.offload import shared_device
from octoflow.quota import Quota
from octoflow.vulkan import open_device

MIB = 1 << 20
SCALE = "kernel scale(a: [f32], by: f32) a[thread_id()] *= by end"
PEEK = "kernel peek(a: [int], at: int) -> int\n  return a[at + thread_id()]\nend"

pytestmark = pytest.mark.usefixtures("compiler", "system_lavapipe")


@pytest.fixture(params=["cpu", "gpu"])
def context(request, system_lavapipe):
    with Context(request.param) as context:
        yield context


def test_every_type_goes_there_and_back(context):
    rng = np.random.default_rng(1)
    echo = context.kernel("kernel echo(a, x)\n  return if thread_id() == 0 then x else a[thread_id()]\nend")
    for dtype in ("?", "u1", "i4", "u4", "i8", "u8", "f4", "f8"):
        values = (rng.integers(0, 1 << 64, 77, "u8") if dtype != "?" else rng.random(77) < 0.5).astype(dtype)
        result = echo(context.to_device(values), values.max())
        assert result.dtype == dtype and np.array_equal(result.download(), [values.max(), *values[1:]])


def test_copies_in_three_directions(context):
    model = np.arange(600_000, dtype="f4")  # big enough to be imported
    a, b = context.to_device(model), context.buffer(600_000, "f4")
    a.upload(np.arange(20)[::2], at=5)
    model[5:15] = np.arange(20)[::2]
    b.copy_from(a, at=100, source_at=3, count=400_000)
    assert np.array_equal(b.download(), np.concatenate([np.zeros(100), model[3:400_003], np.zeros(199_900)]))
    assert np.array_equal(a.download(np.empty(4, "f4"), at=6), model[6:10])
    for attempt in (lambda: a.upload(model, 1), lambda: a.download(at=-1), lambda: a.download(np.empty(3))):
        with pytest.raises(ValueError):
            attempt()
    with pytest.raises(ValueError, match="fit uint8"):
        context.buffer(1, "u1").upload([256])
    a.free()
    assert a.download().size == 0


def test_chains_and_queues(context):
    scale, a, b = context.kernel(SCALE), context.to_device(np.ones(50, "f4")), context.buffer(50, "f4")
    with context.record() as chain:
        for _ in range(3):
            scale(a, 2)
        b.copy_from(a)
    assert a.download()[0] == 1
    chain.replay()
    before = context.counters.submissions
    chain.replay()
    assert context.counters.submissions - before == (context.options.device == "gpu")
    queue, gate = context.queue(), threading.Event()
    queue.submit(gate.wait)
    queue.submit(a.upload, np.arange(50))
    queue.submit(chain.replay)
    result = queue.submit(b.download)
    assert not queue.is_finished()
    gate.set()
    queue.wait()
    assert np.array_equal(result.result(), np.arange(50) * 8)


def test_faults_keep_their_line_and_the_context_goes_on(context):
    peek, a, queue = context.kernel(PEEK), context.to_device([1, 2, 3]), context.queue()
    with context.record() as chain:
        peek(a, 1)
    queue.submit(chain.replay)
    queue.submit(a.upload, [7, 7, 7])
    for attempt in (lambda: peek(a, 1), chain.replay, queue.wait):
        with pytest.raises(FlowFault, match="index 3 is out of bounds") as caught:
            attempt()
        assert caught.value.stack[0][1] == 2
    with pytest.raises(FlowFault, match="an upload"), context.record() as lost:
        a.upload([0])
    with pytest.raises(ValueError, match="not been recorded"):
        lost.replay()
    with pytest.raises(FlowFault, match="error"):
        context.kernel("kernel broken(")
    assert peek(a, 0).download().tolist() == [1, 2, 3]


def test_one_context_cannot_reach_another_s_buffers():
    with Context("gpu") as first, Context("gpu") as second:
        secret, own, peek = first.to_device(np.full(32, 42)), second.buffer(32, "i8"), second.kernel(PEEK)
        for attempt in (lambda: peek(secret, 0), lambda: own.copy_from(secret)):
            with pytest.raises(ValueError, match="another context"):
                attempt()
        for at in (32, -1, 1 << 18, 1 << 61):
            with pytest.raises(FlowFault, match="out of bounds"):
                peek(own, at, grid=1)
        assert (first.counters.dispatches, second.counters.dispatches) == (0, 4)
        assert secret.download().tolist() == [42] * 32


def test_a_recycled_buffer_shows_no_old_data():
    with Context("gpu") as context:
        for length in (10, 5000, 300_000):
            context.to_device(np.full(length, 42)).free()
            assert not context.buffer(length, "i8").download().any()
    device, seen = open_device("gpu"), np.empty(40_000, "u1")
    for _ in range(3):  # below the runtime, nothing fills a buffer; the C library recycles this driver's memory
        pool = device.pools.join(Quota(MIB))
        buffer = device.allocate(seen.size, None, pool)
        device.download(buffer, seen.ctypes.data, seen.size)
        assert not seen.any()
        device.fill(buffer, seen.size, 0, b"\x2a" * 8)
        device.pools.leave(pool)
        with pytest.raises(ValueError, match="freed"):
            device.download(buffer, seen.ctypes.data, seen.size)
    device.close()


def test_closing_frees_everything():
    gc.collect()
    device = shared_device("gpu")
    allocations, threads = device._allocator.allocations, set(threading.enumerate())
    with Context("gpu") as context:
        scale, kept = context.kernel(SCALE), context.to_device(np.ones(MIB, "f4"))
        with context.record() as chain:
            scale(kept, 2)
        context.queue().submit(chain.replay)
        assert context.quota.used > 4 * MIB and device._allocator.allocations > allocations
    assert context.quota.used == 0 and device._allocator.allocations == allocations
    assert set(threading.enumerate()) <= threads and context.counters.dispatches == 1
    for attempt in (kept.download, chain.replay, context.machine, lambda: context.buffer(1)):
        with pytest.raises(FlowFault, match="closed"):
            attempt()


def test_contexts_on_threads_have_their_own_quotas_and_counters():
    def work(quota):
        with Context("gpu", gpu_memory=quota) as context:
            scale = context.kernel(SCALE)
            buffers = [context.to_device(np.full(100_000, n, "f4")) for n in range(6)]
            for buffer in buffers * 2:
                scale(buffer, 3)
            assert [set(buffer.download()) for buffer in buffers] == [{9 * n} for n in range(6)]
            return context.quota.peak, context.counters.dispatches, context.counters.fallbacks

    with ThreadPoolExecutor(3) as threads:
        free, tight, tiny = threads.map(work, (None, "1M", "200K"))
    assert free[0] > 2 * MIB and tight[0] <= MIB and tiny[0] <= 200 << 10
    assert [free[1:], tight[1:], tiny[1:]] == [(12, 0), (12, 0), (0, 12)]


def test_a_context_has_its_own_permissions(tmp_path):
    (tmp_path / "note.txt").write_text("hello")
    (program := tmp_path / "main.flow").write_text("print(read_file(args(0)))")
    output, arguments = bytearray(), [str(tmp_path / "note.txt")]
    with Context("cpu", allow=[f"read={tmp_path}"]) as allowed, Context("cpu") as denied:
        allowed.run(program, arguments, output.extend)
        with pytest.raises(FlowFault, match="--allow-read"):
            denied.run(program, arguments, output.extend)
    assert output == b"hello\n"
