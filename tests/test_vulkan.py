"""The device layer on real drivers, under the validation layer. Kernels here are assembled by `spirv-as`."""

import functools
import glob
import os
import random
import re
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from octoflow import cache
from octoflow.engine import PAGE_SIZE, Memory
from octoflow.vulkan import OutOfDeviceMemory, Unsupported, VulkanError, api, list_devices, open_device
from octoflow.vulkan.commands import STAGING_SIZE
from octoflow.vulkan.status import BELL

MIB = 1 << 20
SYSTEM_ICD = os.pathsep.join(glob.glob("/usr/share/vulkan/icd.d/lvp_icd*.json"))
NEW_ICD = os.environ.get("OCTOFLOW_TEST_NEW_ICD")

# Arguments are u64: the status, then %a and %b. The body runs for each %index below the end.
KERNEL = """
OpCapability Shader
OpCapability Int64
OpCapability PhysicalStorageBufferAddresses
{capabilities}
OpMemoryModel PhysicalStorageBuffer64 GLSL450
OpEntryPoint GLCompute %main "main" %group_in %groups_in %local_in %push
{modes}
OpDecorate %group_in BuiltIn WorkgroupId
OpDecorate %groups_in BuiltIn NumWorkgroups
OpDecorate %local_in BuiltIn LocalInvocationId
OpDecorate %block SpecId 0
OpDecorate %size BuiltIn WorkgroupSize
OpDecorate %Push Block
OpMemberDecorate %Push 0 Offset 0
OpMemberDecorate %Push 1 Offset 8
OpMemberDecorate %Push 2 Offset 16
%void = OpTypeVoid
%bool = OpTypeBool
%u32 = OpTypeInt 32 0
%u64 = OpTypeInt 64 0
%v3 = OpTypeVector %u32 3
%Push = OpTypeStruct %u64 %u64 %u64
%to_push = OpTypePointer PushConstant %Push
%to_v3 = OpTypePointer Input %v3
%to_u32 = OpTypePointer PhysicalStorageBuffer %u32
%to_u64 = OpTypePointer PhysicalStorageBuffer %u64
%function = OpTypeFunction %void
%zero = OpConstant %u32 0
%one = OpConstant %u32 1
%two = OpConstant %u32 2
{constants}
%block = OpSpecConstant %u32 1
%size = OpSpecConstantComposite %v3 %block %one %one
%push = OpVariable %to_push PushConstant
%group_in = OpVariable %to_v3 Input
%groups_in = OpVariable %to_v3 Input
%local_in = OpVariable %to_v3 Input
{declarations}
%main = OpFunction %void None %function
%entry = OpLabel
%pushed = OpLoad %Push %push
%arguments = OpCompositeExtract %u64 %pushed 0
%first = OpCompositeExtract %u64 %pushed 1
%end = OpCompositeExtract %u64 %pushed 2
%group = OpLoad %v3 %group_in
%groups = OpLoad %v3 %groups_in
%local = OpLoad %v3 %local_in
%x = OpCompositeExtract %u32 %group 0
%y = OpCompositeExtract %u32 %group 1
%width = OpCompositeExtract %u32 %groups 0
%lane = OpCompositeExtract %u32 %local 0
%row = OpIMul %u32 %y %width
%flat_group = OpIAdd %u32 %row %x
%group_start = OpIMul %u32 %flat_group %block
%flat = OpIAdd %u32 %group_start %lane
%flat64 = OpUConvert %u64 %flat
%index = OpIAdd %u64 %first %flat64
%thread = OpUConvert %u32 %index
%inside = OpULessThan %bool %index %end
OpSelectionMerge %done None
OpBranchConditional %inside %body %done
%body = OpLabel
{body}
OpBranch %done
%done = OpLabel
OpReturn
OpFunctionEnd
"""


def pointer(name, base, offset, kind="u32"):
    return f"%{name}_at = OpIAdd %u64 {base} {offset}\n%{name} = OpConvertUToPtr %to_{kind} %{name}_at\n"


def argument(name, offset):
    return pointer(f"{name}_in", "%arguments", f"%n{offset}", "u64") + f"%{name} = OpLoad %u64 %{name}_in Aligned 8\n"


@functools.cache
def assemble(body="", capabilities="", modes="", declarations=""):
    constants = "\n".join(f"%n{n} = OpConstant %u64 {n}" for n in (0, 1, 4, 8, 16, 24, 32, 40, 56, 192, 1024, BELL))
    body = argument("status", 0) + argument("a", 8) + argument("b", 16) + body
    source = KERNEL.format(
        body=body, capabilities=capabilities, modes=modes, declarations=declarations, constants=constants
    )
    command = ["spirv-as", "--target-env", "vulkan1.2", "-o", "-", "-"]
    return subprocess.run(command, input=source.encode(), stdout=subprocess.PIPE, check=True).stdout


ELEMENT = "%offset = OpIMul %u64 %index %n4\n" + pointer("element", "%a", "%offset")
# a[index] += index + b
ADD = f"""{ELEMENT}
%wide_sum = OpIAdd %u64 %index %b
%sum = OpUConvert %u32 %wide_sum
%old = OpAtomicIAdd %u32 %element %one %zero %sum
"""
# a[index] = the size of the workgroup
BLOCK_SIZES = f"{ELEMENT}OpStore %element %block Aligned 4"
RING = f"""{pointer("bell_in", "%status", f"%n{BELL}", "u64")}%bell_at = OpLoad %u64 %bell_in Aligned 8
%bell = OpConvertUToPtr %to_u32 %bell_at
OpStore %bell %one Aligned 4"""
# Threads from a upwards fail, at site 2 via 1024 with code 1, x = b and y = -index.
FAIL = f"""
%fails = OpUGreaterThanEqual %bool %index %a
OpSelectionMerge %reported None
OpBranchConditional %fails %report %reported
%report = OpLabel
{pointer("lowest", "%status", "%n0")}{pointer("written", "%status", "%n4")}
%inverted = OpNot %u32 %thread
%old = OpAtomicUMax %u32 %lowest %one %zero %inverted
%number = OpAtomicIAdd %u32 %written %one %zero %one
%number64 = OpUConvert %u64 %number
%slot = OpUMod %u64 %number64 %n1024
%slot_offset = OpIMul %u64 %slot %n32
%record = OpIAdd %u64 %status %slot_offset
{pointer("who", "%record", "%n16")}{pointer("site", "%who_at", "%n4")}{pointer("code", "%record", "%n24")}
{pointer("first_value", "%record", "%n32", "u64")}{pointer("second_value", "%record", "%n40", "u64")}
%negated = OpSNegate %u64 %index
OpStore %who %thread Aligned 4
OpStore %site %two Aligned 4
OpStore %code %one Aligned 4
{pointer("via", "%code_at", "%n4")}
%call = OpUConvert %u32 %n1024
OpStore %via %call Aligned 4
OpStore %first_value %b Aligned 8
OpStore %second_value %negated Aligned 8
{RING}
OpBranch %reported
%reported = OpLabel
"""
# Makes as many passes as the u64 at offset 192 says, counting them in the status's spare word; flags a shortfall.
LOOP = f"""{argument("passes", 192)}{pointer("cut", "%status", "%n8")}{pointer("spare", "%cut_at", "%n4")}
OpBranch %head
%head = OpLabel
%count = OpPhi %u64 %n0 %body %next %step
%more = OpULessThan %bool %count %passes
OpLoopMerge %after %step None
OpBranchConditional %more %step %after
%step = OpLabel
%old = OpAtomicIAdd %u32 %spare %one %zero %one
%next = OpIAdd %u64 %count %n1
OpBranch %head
%after = OpLabel
%made = OpAtomicIAdd %u32 %spare %one %zero %zero
%wanted = OpUConvert %u32 %passes
%shortfall = OpISub %u32 %wanted %made
%flagged = OpAtomicUMax %u32 %cut %one %zero %shortfall
{RING}
"""


@pytest.fixture(scope="module", autouse=True)
def driver(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VK_ICD_FILENAMES", os.environ.get("OCTOFLOW_TEST_ICD", SYSTEM_ICD))
        patch.setenv("OCTOFLOW_VALIDATE", "1")
        patch.setenv("OCTOFLOW_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def fresh(monkeypatch):
    """Opens devices, and closes them afterwards, which is when the validation layer reports leaks."""
    opened = []

    def open_masked(mask=""):
        monkeypatch.setenv("OCTOFLOW_MASK_FEATURES", mask)
        opened.append(open_device("gpu"))
        return opened[-1]

    yield open_masked
    for device in opened:
        device.close()


@pytest.fixture
def device(fresh):
    return fresh()


def put(device, array):
    buffer = device.allocate(array.nbytes)
    device.upload(buffer, array.ctypes.data, array.nbytes, lasting=False)
    return buffer


def get(device, buffer, dtype=np.uint8):
    array = np.empty(buffer.size, np.uint8)
    device.download(buffer, array.ctypes.data, buffer.size, lasting=False)
    return array.view(dtype)


def run(device, body, a, b, threads, block=128, **options):
    arguments = bytearray(struct.pack("<8x2q", a, b))
    return device.dispatch(device.pipeline(assemble(body)), arguments, threads, block, **options)


def check_adding(device, threads, block, **options):
    expected = np.arange(threads + 200, dtype=np.uint32)[::-1].copy()
    buffer = put(device, expected)
    assert run(device, ADD, buffer.address, 7, threads, block, **options) == (None, False)
    expected[:threads] += np.arange(threads, dtype=np.uint32) + 7
    assert np.array_equal(get(device, buffer, np.uint32), expected)
    buffer.free()


def run_python(code, **environment):
    folder = Path(__file__).parent
    environment = os.environ | {"PYTHONPATH": f"{folder.parent}{os.pathsep}{folder}"} | environment
    command = [sys.executable, "-W", "ignore", "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_choosing_a_device(monkeypatch):
    (listed,) = list_devices()
    assert (listed.kind, listed.problem) == ("software", None)
    assert open_device("auto") is None
    device = open_device(0)
    assert (device.name, device.is_hardware) == (listed.name, False)
    device.close()
    with pytest.raises(VulkanError, match="closed"):
        device.allocate(1)
    with pytest.raises(VulkanError, match="no Vulkan device 1"):
        open_device(1)
    monkeypatch.setenv("OCTOFLOW_MASK_FEATURES", "int64")
    with pytest.raises(VulkanError, match="lacks shaderInt64"):
        open_device("gpu")


def test_without_a_driver(monkeypatch, tmp_path):
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "missing.json"))
    assert (open_device("auto"), list_devices()) == (None, [])
    with pytest.raises(VulkanError, match="mesa-vulkan-drivers"):
        open_device("gpu")


def test_without_a_loader(tmp_path):
    (tmp_path / "vulkan.py").write_text("raise OSError('no loader')")
    code = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
from octoflow.vulkan import *
print(open_device("auto"), list_devices())
try: open_device("gpu")
except VulkanError as error: print(error)
"""
    assert run_python(code).startswith("None []\nthe Vulkan loader is not installed. Install")


def test_the_validation_layer_is_required_and_heard(device, monkeypatch, tmp_path):
    with pytest.raises(VulkanError, match="validation layer objected"):
        api.create("VkFence", api.lib.vkCreateFence, device._handle, api.struct("VkFenceCreateInfo", flags=1 << 20))
    device.queue.failure = "dropped, since the fence has leaked"
    monkeypatch.setenv("VK_LAYER_PATH", str(tmp_path))
    with pytest.raises(VulkanError, match="vulkan-validationlayers"):
        open_device("auto")


@pytest.mark.parametrize("mask", ["", "host_import"])
def test_transfers_agree_with_a_model(fresh, mask):
    device, rng, span = fresh(mask), random.Random(3), 2 * STAGING_SIZE + 3 * MIB
    memory = Memory(2 * span // PAGE_SIZE)
    host = np.frombuffer(memory.view, np.uint8, memory.size())
    host[:] = np.frombuffer(rng.randbytes(host.size), np.uint8)
    models = [host[index : index + span].copy() for index in range(3)]
    buffers = [put(device, model) for model in models]
    for _ in range(150):
        size = rng.choice([0, 1, 3, 4, 1001, MIB - 1, MIB + 1, STAGING_SIZE, span - 5])
        start, offset, i, j = rng.randrange(span), rng.randrange(6), rng.randrange(3), rng.randrange(3)
        match rng.randrange(6):
            case 0 | 1:
                device.upload(buffers[i], memory.address + start, size, offset)
                models[i][offset : offset + size] = host[start : start + size]
                host[start : start + size] += 1  # which the device must not see
            case 2:
                pattern = rng.choice([bytes(8), rng.randbytes(4) * 2, rng.randbytes(8)])
                device.fill(buffers[i], size, offset, pattern)
                models[i][offset : offset + size] = np.frombuffer(pattern * (size // 8 + 1), np.uint8, size)
            case 3:
                device.copy(buffers[i], buffers[j], size, 2, offset)
                models[j][offset : offset + size] = models[i][2 : 2 + size].copy()
            case _:
                after = host[start + size]
                device.download(buffers[i], memory.address + start, size, offset)
                assert np.array_equal(host[start : start + size], models[i][offset : offset + size])
                assert host[start + size] == after
    assert all(np.array_equal(get(device, buffer), model) for buffer, model in zip(buffers, models, strict=True))
    device.forget_host(memory.address, memory.size())


def test_imports_are_kept_until_they_are_forgotten(device, monkeypatch):
    memory, buffer, imports = Memory(64), device.allocate(3 * MIB), []
    imported = device._allocator.imported
    monkeypatch.setattr(device._allocator, "imported", lambda *span: imports.append(span) or imported(*span))
    for size in (2 * MIB - 16, MIB, 2 * MIB - 16, 3 * MIB - 16):
        device.upload(buffer, memory.address + 16, size)
    assert imports == [(memory.address, 2 * MIB), (memory.address + 2 * MIB, MIB)]
    device.forget_host(memory.address, memory.size())
    device.download(buffer, memory.address, MIB)
    assert imports[2:] == [(memory.address, MIB)]
    assert (device.bytes_uploaded, device.bytes_downloaded) == (8 * MIB - 48, MIB)
    device.forget_host(memory.address, memory.size())


def test_bad_ranges_are_refused(device):
    buffer = device.allocate(10)
    for size, offset in [(11, 0), (8, 3), (-1, 0), (1, -1)]:
        with pytest.raises(ValueError, match="do not fit"):
            device.download(buffer, 0, size, offset)
    buffer.free()
    with pytest.raises(ValueError, match="freed"):
        device.fill(buffer, 1)


def test_live_buffers_never_overlap_and_memory_levels_off(device):
    reserved = []
    for _ in range(3):
        rng = random.Random(4)
        buffers = [device.allocate(int(2 ** rng.uniform(-1, 12 if n % 100 else 23))) for n in range(5000)]
        spans = sorted((buffer.address, buffer.address + max(buffer.size, 1)) for buffer in buffers)
        assert all(spans[n][1] <= spans[n + 1][0] for n in range(len(spans) - 1))
        for buffer in buffers * 2:
            buffer.free()
        reserved.append(device.pool.reserved)
    assert len(set(reserved)) == 1


def test_running_out_of_memory_leaves_the_device_usable(device):
    with pytest.raises(OutOfDeviceMemory):
        device.allocate(1 << 50)
    device.pool.limit = 64 * MIB
    big = device.allocate(40 * MIB)
    device.fill(big, 100)
    with pytest.raises(OutOfDeviceMemory):
        device.allocate(30 * MIB)
    big.free()
    assert device.allocate(30 * MIB).size == 30 * MIB
    check_adding(device, 100, 128)


def test_every_thread_runs_once(device):
    for threads, block in [(0, 128), (1, 128), (1000, 128), (1024, 128), (3 * 65535 + 17, 1), (2500, device.max_block)]:
        check_adding(device, threads, block)
    check_adding(device, 2 * 65535 * 2 + 3, 2, exact_blocks=True)
    with pytest.raises(Unsupported, match="at most"):
        check_adding(device, 10, device.max_block + 1)


def test_an_exact_last_block_is_a_smaller_workgroup(device):
    buffer = device.allocate(4 * 70)
    run(device, BLOCK_SIZES, buffer.address, 0, 70, 32, exact_blocks=True)
    assert get(device, buffer, np.uint32).tolist() == [32] * 64 + [6] * 6


def test_small_transfers_share_the_dispatchs_submission(device):
    source, target = put(device, np.full(5, 9, np.uint32)), device.allocate(20)
    device.copy(source, target, 20)
    device.fill(target, 8)
    run(device, ADD, target.address, 0, 5)
    assert (device.queue.submissions, device.dispatches, device.bytes_uploaded) == (1, 1, 20)
    assert get(device, target, np.uint32).tolist() == [0, 1, 11, 12, 13]


def test_the_lowest_fault_is_reported_and_then_cleared(device):
    assert run(device, FAIL, 4321, -5, 5000) == ((4321, 2, 1, 1024, -5, -4321), False)
    assert run(device, FAIL, 9000, 0, 5000) == (None, False)
    assert run(device, FAIL, 0, 6, 1).fault == (0, 2, 1, 1024, 6, 0)
    assert run(device, FAIL, 3, 0, 100_000).fault.thread == 3


def test_recorded_dispatches_share_a_submission_and_keep_their_own_faults(device):
    buffer, troubles = put(device, np.zeros(3, np.uint32)), []
    for body, a, b in [(ADD, buffer.address, 1), (FAIL, 2, 7), (ADD, buffer.address, 10), (FAIL, 0, 8)]:
        arguments = bytearray(struct.pack("<8x2q", a, b))
        device.record(device.pipeline(assemble(body)), arguments, 3, 128, False, 0, troubles.append)
    assert (device.queue.submissions, troubles) == (0, [])
    assert get(device, buffer, np.uint32).tolist() == [11, 13, 15]
    assert [(trouble.fault.thread, trouble.fault.x) for trouble in troubles] == [(2, 7), (0, 8)]


def test_the_probe_runs_once_for_each_driver(fresh):
    device = fresh()
    assert device.cuts_loops is None
    cuts = device.probe(assemble(LOOP))
    if "Mesa 22.3" in device.driver or "Mesa 26" in device.driver:
        assert cuts == ("Mesa 22.3" in device.driver)
    short_loop = bytearray(struct.pack("<192xQ", 1000))
    assert not device.dispatch(device.pipeline(assemble(LOOP)), short_loop, 1, 1).cut
    assert fresh().cuts_loops is cuts


def test_modules_are_checked_against_features(fresh):
    doubles = assemble(capabilities="OpCapability Float64")
    keeps_nan = assemble(
        capabilities="OpCapability SignedZeroInfNanPreserve", modes="OpExecutionMode %main SignedZeroInfNanPreserve 32"
    )
    full, masked = fresh(), fresh("float64,nan_preserve32")
    for spirv in (doubles, keeps_nan):
        assert full.dispatch(full.pipeline(spirv), bytearray(24), 1, 1) == (None, False)
        assert (full.supports(spirv), masked.supports(spirv)) == (True, False)
        with pytest.raises(Unsupported, match="lacks"):
            masked.pipeline(spirv)
    assert not full.supports(assemble(capabilities="OpCapability Geometry"))
    with pytest.raises(VulkanError, match="flaot64 is not one of"):
        fresh("flaot64")


def test_shared_memory_is_checked_against_the_limit(device):
    def sharing(words):
        return assemble(
            declarations=f"""%length = OpConstant %u32 {words}
            %array = OpTypeArray %u64 %length
            %to_array = OpTypePointer Workgroup %array
            %shared = OpVariable %to_array Workgroup"""
        )

    assert device.supports(sharing(device.max_shared_bytes // 8))
    assert not device.supports(sharing(device.max_shared_bytes // 8 + 1))


def test_bytes_that_are_no_module_are_refused(device):
    whole = assemble(ADD)
    for broken in (
        b"",
        b"abc",
        bytes(64),
        whole[:-4],
        whole[:20] + bytes(8) + whole[-4:],
        whole.replace(b"main", b"mane"),
    ):
        with pytest.raises(VulkanError, match="SPIR-V"):
            device.pipeline(broken)


def test_pipelines_are_cached_in_memory_and_on_disk(fresh, monkeypatch, tmp_path):
    monkeypatch.setenv("OCTOFLOW_CACHE", str(tmp_path))
    monkeypatch.setattr("octoflow.vulkan.pipeline._CACHE_HEADER_BYTES", 0)  # lavapipe saves only a header
    written, write = [], cache.write
    monkeypatch.setattr(cache, "write", lambda name, data: written.append(name) or write(name, data))
    for device in (fresh(), fresh()):
        assert device.pipeline(assemble(ADD)) is device.pipeline(bytearray(assemble(ADD)))
        check_adding(device, 10, 8)
    assert len(written) == 1


def test_threads_take_turns(device):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda threads: check_adding(device, threads, 64), range(1, 60)))
    assert device.dispatches == 59


@pytest.mark.parametrize(("result", "message"), [(api.vk.VK_TIMEOUT, "did not finish"), (-4, "device was lost")])
def test_a_hung_or_lost_device_stays_failed(device, monkeypatch, result, message):
    class StuckDriver:
        def __getattr__(self, name):
            return (lambda *_: result) if name == "vkWaitForFences" else getattr(api.lib, name)

    device.queue.timeout = 0.01
    monkeypatch.setattr("octoflow.vulkan.commands.lib", StuckDriver())
    for _ in range(2):
        with pytest.raises(VulkanError, match=message):
            check_adding(device, 10, 8)
    assert not device.usable


def test_a_forked_child_opens_its_own_device_and_exit_is_silent():
    code = """
from test_vulkan import *
inherited = open_device("gpu")
check_adding(inherited, 10, 8)
if os.fork() == 0:
    with pytest.raises(VulkanError, match="forked"):
        inherited.allocate(1)
    inherited.close()
    check_adding(open_device("gpu"), 10, 8)
    os._exit(0)
print(os.wait()[1])
check_adding(inherited, 10, 8)
"""
    assert run_python(code) == "0\n"


if NEW_ICD:

    def test_all_of_this_on_the_newer_lavapipe():
        """In a process of its own, since the two drivers need different versions of the same libraries."""
        code = f"import pytest; pytest.main(['-q', '-p', 'no:cacheprovider', {__file__!r}])"
        report = run_python(code, OCTOFLOW_TEST_ICD=NEW_ICD, OCTOFLOW_TEST_NEW_ICD="")
        assert re.match(r"\d+ passed in", report.splitlines()[-1]), report
