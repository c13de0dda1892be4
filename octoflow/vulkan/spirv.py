"""Reads from a SPIR-V module's declarations what it asks of a device, and the source that it carries."""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

from octoflow.vulkan.errors import VulkanError

_MAGIC = 0x07230203
_NEWEST_VERSION = 0x00010500  # what Vulkan 1.2 takes
_HEADER_WORDS = 5

_OP_SOURCE_CONTINUED, _OP_SOURCE = 2, 3
_OP_ENTRY_POINT, _OP_EXECUTION_MODE, _OP_CAPABILITY = 15, 16, 17
_OP_TYPE_BOOL, _OP_TYPE_INT, _OP_TYPE_FLOAT, _OP_TYPE_VECTOR = 20, 21, 22, 23
_OP_TYPE_ARRAY, _OP_TYPE_STRUCT, _OP_TYPE_POINTER = 28, 30, 32
_OP_CONSTANT, _OP_SPEC_CONSTANT, _OP_FUNCTION, _OP_FUNCTION_END, _OP_VARIABLE = 43, 50, 54, 56, 59
_LOOP_MERGE = (4 << 16 | 246).to_bytes(4, "little")  # the first word of an OpLoopMerge without parameters
_OP_DECORATE, _SPEC_ID = 71, 1
_WORKGROUP = 4
_COMPUTE = 5
_MAIN = int.from_bytes(b"main", "little")

# Execution mode: our name for the feature, and its part of the name of Vulkan's property.
FLOAT_CONTROLS = {
    4459: ("denorm_preserve", "DenormPreserve"),
    4460: ("denorm_flush", "DenormFlushToZero"),
    4461: ("nan_preserve", "SignedZeroInfNanPreserve"),
    4462: ("round_to_even", "RoundingModeRTE"),
    4463: ("round_to_zero", "RoundingModeRTZ"),
}
_CAPABILITIES = {10: "float64", 11: "int64", 12: "atomics64", 39: "int8", 4448: "storage8", 5347: "buffer_address"}
# Matrix, Shader, and the float controls, which are judged by their execution modes since those give the width.
_FREE_CAPABILITIES = {0, 1, *range(4464, 4469)}


class Needs(NamedTuple):
    features: set[str]
    shared_bytes: int


def _declarations(words: memoryview) -> Iterator[tuple[int, list[int]]]:
    """The opcode and operands of each instruction before the first function."""
    position = _HEADER_WORDS
    while (opcode := words[position] & 0xFFFF) != _OP_FUNCTION:
        end = position + (words[position] >> 16)
        if end == position:
            raise IndexError("an instruction without a length")
        yield opcode, words[position + 1 : end].tolist()
        position = end


def _shared_bytes(declarations: list[tuple[int, list[int]]]) -> int:
    """The total size of the Workgroup variables, with each scalar aligned to its own size."""
    layouts: dict[int, tuple[int, int]] = {}  # size and alignment by type; a pointer has its pointee's
    constants: dict[int, int] = {}

    def pack(types: list[int]) -> tuple[int, int]:
        total, widest = 0, 1
        for size, alignment in (layouts.get(member, (8, 8)) for member in types):
            total, widest = total + -total % alignment + size, max(widest, alignment)
        return total + -total % widest, widest

    variables = []
    for opcode, operands in declarations:
        if opcode == _OP_TYPE_BOOL:
            layouts[operands[0]] = (4, 4)
        elif opcode in (_OP_TYPE_INT, _OP_TYPE_FLOAT):
            layouts[operands[0]] = (operands[1] // 8, max(operands[1] // 8, 1))
        elif opcode in (_OP_TYPE_VECTOR, _OP_TYPE_ARRAY):
            size, alignment = pack([operands[1]])
            count = operands[2] if opcode == _OP_TYPE_VECTOR else constants.get(operands[2], 1)
            layouts[operands[0]] = (size * count, alignment)
        elif opcode == _OP_TYPE_STRUCT:
            layouts[operands[0]] = pack(operands[1:])
        elif opcode == _OP_TYPE_POINTER and operands[1] == _WORKGROUP:
            layouts[operands[0]] = pack([operands[2]])
        elif opcode in (_OP_CONSTANT, _OP_SPEC_CONSTANT):
            constants[operands[1]] = operands[2]
        elif opcode == _OP_VARIABLE and operands[2] == _WORKGROUP:
            variables.append(operands[0])
    return pack(variables)[0]


def _needs(words: memoryview) -> Needs:
    declarations = list(_declarations(words))
    features = {f"SPIR-V {words[1] >> 16}.{words[1] >> 8 & 0xFF}"} if words[1] > _NEWEST_VERSION else set()
    has_main = False
    for opcode, operands in declarations:
        if opcode == _OP_CAPABILITY and operands[0] not in _FREE_CAPABILITIES:
            features.add(_CAPABILITIES.get(operands[0], f"SPIR-V capability {operands[0]}"))
        elif opcode == _OP_EXECUTION_MODE and operands[1] in FLOAT_CONTROLS:
            features.add(f"{FLOAT_CONTROLS[operands[1]][0]}{operands[2]}")
        elif opcode == _OP_ENTRY_POINT:
            has_main |= operands[0] == _COMPUTE and operands[2:4] == [_MAIN, 0]
    if not has_main:
        raise VulkanError("the SPIR-V module has no compute entry point named main")
    shared_bytes = _shared_bytes(declarations)
    if shared_bytes and "atomics64" in features:
        features.add("shared_atomics64")
    return Needs(features, shared_bytes)


def needs_of(spirv: bytes) -> Needs:
    """This refuses bytes that are plainly no module, but does not validate: a driver may crash on an invalid one."""
    try:
        words = memoryview(spirv).cast("I")
        if words[0] == _MAGIC and words[-1] == 1 << 16 | _OP_FUNCTION_END:
            return _needs(words)
    except (IndexError, TypeError):
        pass
    raise VulkanError("the bytes are not a whole SPIR-V module")


def can_fail(spirv: bytes) -> bool:
    """Our emitter sets the lowest bit of the generator's word in a module that holds no check."""
    return not spirv[8] & 1


def has_loops(spirv: bytes) -> bool:
    """An operand that looks like an OpLoopMerge only makes this err towards true."""
    return _LOOP_MERGE in spirv


def metered(spirv: bytes) -> bytes:
    """The same module with 1 as the default of specialisation constant 2, which turns on its threads' meters."""
    words, target, position = array("I", spirv), None, _HEADER_WORDS
    for opcode, operands in _declarations(memoryview(spirv).cast("I")):
        position += 1 + len(operands)
        if opcode == _OP_DECORATE and operands[1:] == [_SPEC_ID, 2]:
            target = operands[0]
        elif opcode == _OP_SPEC_CONSTANT and operands[1] == target:
            words[position - 1] = 1
    return words.tobytes()


def source_of(spirv: bytes) -> bytes:
    """The text in OpSource, if any."""
    needs_of(spirv)
    pieces = []
    for opcode, operands in _declarations(memoryview(spirv).cast("I")):
        if opcode in (_OP_SOURCE, _OP_SOURCE_CONTINUED):
            text = operands[3:] if opcode == _OP_SOURCE else operands  # after the language, its version and the file
            pieces.append(array("I", text).tobytes().partition(b"\0")[0])
    return b"".join(pieces)
