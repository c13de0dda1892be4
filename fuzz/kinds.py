"""The kinds of case: how each is made from a seed, and what checks it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import random_arrays
from random_kernels import random_program as kernel_program
from random_loops import random_program as loop_program

from fuzz import checks, mutants, programs
from fuzz.running import PARALLEL, PENDING, SERIAL, Way, compare_accepted_lines


@dataclass(frozen=True)
class Kind:
    about: str
    make: Callable[[int], bytes]
    check: Callable[[bytes], str]
    suffix: str = ".flow"


def _programs(about: str, write: Callable[[int], str], ways: tuple[Way, ...]) -> Kind:
    return Kind(about, lambda seed: write(seed).encode(), lambda case: compare_accepted_lines(case, ways))


def _array_program(seed: int) -> str:
    return str(random_arrays.Program(seed, (2, 9, 33, 257)[seed % 4], 8).source)


KINDS = {
    "language": _programs("every statement and value, without annotations", programs.language_program, SERIAL),
    "typed": _programs("annotated loops over ints, sized numbers, arrays and structs", programs.typed_program, SERIAL),
    "tight": _programs("short loops without calls, over arrays of every storage", programs.tight_program, PENDING),
    "builtins": _programs("builtins and operators on awkward values", programs.builtin_program, SERIAL),
    "arrays": _programs("array expressions, fused or not, also on Vulkan", _array_program, PARALLEL),
    "stages": _programs("stages and accumulators, also on Vulkan", programs.stage_program, PARALLEL),
    "loops": _programs("loops that may be kernels, also on Vulkan", partial(loop_program, cases=3), PARALLEL),
    "kernels": _programs("kernels, also on Vulkan", partial(kernel_program, kernels=1), PARALLEL),
    "syntax": Kind("scrambled statements, for both parsers and fmt", mutants.syntax, checks.syntax),
    "sources": Kind("changed test programs, to parse, run, format and check", mutants.source, checks.source),
    "intents": Kind("changed intents", mutants.intent, checks.intent, ".yaml"),
    "manifests": Kind("changed manifests", mutants.manifest, checks.manifest, ".gcuda"),
    "apps": Kind("changed contents of an app", mutants.app_payload, checks.app_payload, ".json"),
    "spirv": Kind("changed bytes for rt_load_pipeline_from_bytes", mutants.spirv_edits, checks.spirv_edits, ".txt"),
}
