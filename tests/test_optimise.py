"""The optimiser, on hand-written and random IR."""

import itertools

import numpy as np
import pytest
from random_ir import EDGES, GLOBALS, random_functions
from wasm_harness import CONSTANTS, ROOT, on_unit

from octoflow.engine import Linker, Memory, Trap, compile_module

STACK, OBJECT, ELEMENTS = 1 << 17, GLOBALS + 64, GLOBALS + 128
SETUP = f"""
use "{ROOT}/selfhost/ir/dump"
use "{ROOT}/selfhost/optimise/optimise"
"""
RUNTIME = """
Host fail_check Void RAW
  f = Param.I32 #0; x = Param #1; y = Param #2; top = StackTop; wide = Convert f; r = CallHost top wide x y; Throw
Host poll Void RAW
  Return
"""


class Runner:
    def __init__(self, wasm):
        self.memory = Memory(16)
        self.words = np.frombuffer(self.memory.view[: self.memory.size()], np.int64)
        self.words[CONSTANTS["STACK_LIMIT"] // 8] = 2 * STACK
        self.linker = Linker(self.memory, self.note_failure)
        self.instance = self.linker.instantiate(compile_module(wasm))
        self.failure = None

    def note_failure(self, top, fault, x, y):
        trace, at = [], top // 8
        while word := int(self.words[at - 1]):
            trace.append(word & 0xFFFFFFFF)
            at -= word >> 32 & 0xFFFFFF
        self.failure = (fault, (x, y) if fault != 2 else None, trace[0])
        return 0

    def outcome(self, name, x, y):
        """The result or the failure, and memory afterwards."""
        touched = self.words[GLOBALS // 8 : ELEMENTS // 8 + 8]
        touched[:] = range(len(touched))
        self.words[OBJECT // 8 + 1] = ELEMENTS
        try:
            return self.instance.function(name)(STACK, x, y, OBJECT), touched.tolist()
        except Trap:
            return self.failure, touched.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_random_functions_behave_the_same(seed, count=60):
    text = RUNTIME + random_functions(seed, count)
    results = "[verify_ir(unit) , verify_ir(better), emit_wasm(unit), emit_wasm(better)]"
    *problems, before, after = on_unit(results, text, SETUP + "let better = optimise(unit)")
    assert problems == [[], []]
    assert len(after) < len(before) * 3
    plain, optimised = Runner(before), Runner(after)
    pairs = list(itertools.product(sorted(set(EDGES)), repeat=2))
    for number in range(count):
        for x, y in pairs[number % 5 :: 5]:
            assert optimised.outcome(f"f{number}", x, y) == plain.outcome(f"f{number}", x, y), (number, x, y)
