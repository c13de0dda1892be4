"""The optimiser, on hand-written and random IR."""

import itertools
import re

import numpy as np
import pytest
from random_ir import EDGES, GLOBALS, random_functions
from wasm_harness import CONSTANTS, ROOT, on_unit

from octoflow.compiler import Request
from octoflow.engine import PAGE_SIZE, Linker, Memory, Trap, compile_module
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.run import run_unit
from octoflow.services import Bridge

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
COUNTED = (
    "Loop; i = Get #0; more = Less.Bool i n; done = Not.Bool more; If done; Break; End; next = Add i 1; Set.I64 next #0"
)
LENGTH = "short = Argument.I32 #200; n = ConvertUnsigned short; data = Argument #192"

HELPERS = """
Host opaque I64
  x = Param #0; Poll; r = Call x #opaque; Return r
Host add_one I64 LIBRARY
  x = Param #0; Poll @1; r = AddChecked x 1 @2; Return r
Host twice I64
  x = Param #0; r = AddChecked x x @3; Return r
Host four_times I64
  x = Param #0; y = Call x #twice @4; r = Call y #twice @5; Return r
Host magnitude I64 ALWAYS_INLINE
  x = Param #0; below = Less.Bool x 0; If below; y = Subtract 0 x; Return y; End; Return x
Host find I64 ALWAYS_INLINE
  x = Param #0; Loop; v = Call x #opaque; found = Equal.Bool v x; If found; Return v; End; End; Trap
Device element I64
  view = Param.I32 #0; i = Param #1; short = Argument.I32 view #8; n = ConvertUnsigned short; Bounds i n @6
  data = Argument view #0; v = Load data i #Heap,8,0; Return v
Device wait Void WAITS
  Barrier; Return
"""

# Each function, and how many of some instructions must be left in it.
CASES = {
    "folds_constants": (
        "Host I64; a = MultiplyChecked 6 7; Set.I64 a #0; b = Get #0; small = Less.Bool b 50"
        "; If small; Return b; Else; c = Call b #opaque; Return c; End; Trap",
        {"Const": 1, "If": 0, "Get": 0, "Set": 0, "Call": 0},
    ),
    "folds_only_exact_floats": (
        "Host F64; x = Param.F64 #0; six = Multiply.F64 2.0 3.0; tiny = Multiply.F64 0.5 5e-324; a = Add.F64 x six"
        "; b = Add.F64 a tiny; c = Divide.F64 b 4.0; d = Divide.F64 c 3.0; e = Add.F64 d 0.0; Return e",
        {"Multiply": 2, "Divide": 1, "Add": 3},
    ),
    "keeps_f32s_narrow": (
        "Host F32; x = Param.F32 #0; a = Convert.F64 x; b = Sqrt.F64 a; c = Convert.F32 b; d = Convert.F64 c"
        "; e = Convert.F32 d; f = Multiply.F64 a a; g = Convert.F32 f; r = Add.F32 e g; Return r",
        {"Sqrt F32": 1, "Convert F64": 1, "Convert F32": 1},
    ),
    "reuses_values_and_drops_unused": (
        "Host I64; x = Param #0; a = Xor x 5; unused = Multiply a a; odd = Equal.Bool a 1"
        "; If odd; b = Xor x 5; c = Call b #opaque; End; Return a",
        {"Xor": 1, "Multiply": 0},
    ),
    "reuses_loads_until_a_store_may_change_them": (
        "Host I64; o = Param.Ref #0; p = Param.Ref #1; a = Load o _ #Heap,8,16; Store p _ 1 #Heap,8,24"
        "; b = Load o _ #Heap,8,16; Store p _ b #Heap,8,16; c = Load o _ #Heap,8,16; d = Load p _ #Heap,8,16"
        "; e = Add c d; Return e",
        {"Load": 2, "Store": 2},
    ),
    "keeps_refs_across_a_poll": (
        "Host I64; o = Param.Ref #0; n = Param #1; a = Add o n; Store a _ 1 #Heap,8,0; made = Xor n 8"
        "; r = Bitcast.Ref made; Poll; b = Add o n; Store b _ r #Heap,8,0; Return 0",
        {"Add": 2, "Xor Ref": 1},
    ),
    "drops_proven_checks": (
        "Host I64; x = Param.I32 #0; n = Param #1; i = ConvertUnsigned x; j = AddChecked i 1; Bounds j n; Bounds j n"
        "; low = And n 7; Bounds low 8; k = AddChecked n 1; Return k",
        {"Bounds": 1, "AddChecked": 1},
    ),
    "selects": (
        "Host I64; x = Param #0; y = Param #1; a = Less.Bool 0 x; Set.Bool a #0"
        "; If a; b = Less.Bool x y; Set.Bool b #0; End"
        "; both = Get.Bool #0; If both; Set.I64 x #1; Else; Set.I64 y #1; End; r = Get #1; Return r",
        {"If": 0, "And": 1, "Select": 1, "Set": 0},
    ),
    "inlines_with_sites": (
        "Host I64; x = Param #0; a = Call x #add_one @20; b = Call a #twice @21; c = Call b #four_times @22; Return c",
        {"@20": 1, "@3 via @21": 1, "four_times": 1, "Poll": 0},
    ),
    "inlines_early_returns": (
        "Host I64; x = Param #0; a = Call x #magnitude; b = Call -3 #magnitude; c = Add a b"
        "; r = Call c #find; Return r",
        {"Once": 1, "Select": 1, "Return": 1, "Call": 1},
    ),
    "counts_within_bounds": (
        f"Entry Void; {LENGTH}; Set.I64 0 #0; {COUNTED}; Interrupt; v = Call 192:I32 i #element; w = AddChecked i 1"
        "; scale = Argument #240; factor = Xor scale 1; u = Multiply v factor; Store data i u #Heap,8,0; End; Return",
        {"Bounds": 0, "Interrupt": 0, "AddChecked": 0, "Call": 0, "    %\\d+ = (Argument|Xor)": 0},
    ),
    "hoists_the_first_check_only": (
        "Host Void; n = Param #0; k = Param #1; Set.I64 0 #0"
        f"; {COUNTED}; Poll; Bounds k 4 @30; Store _ _ i #Heap,8,4096; Bounds k 2 @31; End; Return",
        {"^  Check Bounds.*@30": 1, "^    Bounds.*@31": 1, "Poll": 0, "Interrupt": 1},
    ),
    "bounds_make_a_loop_brief": (
        f"Entry Void; {LENGTH.replace('n =', 'length =')}; n = Argument #240; start = Argument #248; Set.I64 start #0"
        f"; {COUNTED}; Interrupt; Bounds i length; Store data i i #Heap,8,0; End; Return",
        {"Bounds": 1, "Interrupt": 0},
    ),
    "hoists_a_division_safely": (
        f"Host Void; n = Param #0; k = Param #1; Set.I64 0 #0; {COUNTED}; Store _ _ i #Heap,8,4096"
        "; some = NotEqual.Bool k 0; Check some #ZeroDivisor; q = QuotientUnsigned n k; Store _ _ q #Heap,8,4104"
        "; End; Return",
        {"^  %\\d+ = (Or|QuotientUnsigned)": 2, "^    Check": 1},
    ),
    "takes_in_barriers": (
        "Entry Void WAITS; Call #wait; v = Call 192:I32 0 #element; Return",
        {"Barrier": 1, "Call": 0},
    ),
}


def case_unit():
    functions = []
    for name, (text, _) in CASES.items():
        head, _, body = text.partition(";")
        role, _, rest = head.partition(" ")
        functions.append(f"{role} {name} {rest} EXPORTED; {body}")
    return RUNTIME + HELPERS + "\n".join(functions)


def dumps(step):
    """The text of each function that is left after `step`."""
    problems, text = on_unit("[verify_ir(after), dump_ir(after)]", case_unit(), f"{SETUP}let after = {step}(unit)")
    assert problems == []
    return {function.split()[2]: function.partition("\n")[2].rstrip() for function in text.split("\n\n")}


@pytest.fixture(scope="module")
def optimised():
    return dumps("optimise")


@pytest.mark.parametrize("name", CASES)
def test_each_optimisation_fires(optimised, name, snapshot):
    expected = CASES[name][1]
    assert {pattern: len(re.findall(rf"{pattern}(?!\w)", optimised[name], re.M)) for pattern in expected} == expected
    assert optimised[name] == snapshot


def test_only_needed_functions_are_left(optimised):
    assert set(optimised) - set(CASES) == {"fail_check", "poll", "opaque", "four_times"}


def test_barriers_can_be_inlined_alone():
    left = dumps("inline_barriers")
    assert [name for name, text in left.items() if "Barrier" in text] == ["takes_in_barriers"]
    assert "Call I64 element" in left["takes_in_barriers"]
    assert "MultiplyChecked" in left["folds_constants"]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("If 1:Bool; a = Add 1 2; End; Return a", "at 7 `Return %5`: %5 is used outside its region"),
        ("a = Add 1 2:I32; Return a", "wrong kinds or operands"),
        ("Loop; Once; Continue; End; End; Trap", "it cannot leave Once"),
        ("Loop; Trap", "a region is left open"),
        ("a = Add 1 2", "the last instruction must be a jump"),
        ("Call 1 #poll; Trap", "1 arguments for 0 parameters"),
        ("t = Thread; Return t", "it is for kernels only"),
    ],
)
def test_the_verifier_names_the_broken_rule(body, complaint):
    [message] = on_unit("verify_ir(unit)", f"{RUNTIME}Host broken I64; {body}")
    assert message.startswith("fn 2 broken, at ")
    assert message.endswith(complaint)


class Runner:
    def __init__(self, wasm):
        self.memory = Memory.for_units(16)
        self.words = np.frombuffer(self.memory.view[: 16 * PAGE_SIZE], np.int64)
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
    results = "[verify_ir(unit), verify_ir(better), emit_wasm(unit), emit_wasm(better)]"
    setup = SETUP + "let better = optimise_within(unit, 5000, 0)"
    *problems, before, after = on_unit(results, text, setup)
    assert problems == [[], []]
    plain, optimised = Runner(before), Runner(after)
    pairs = list(itertools.product(sorted(set(EDGES)), repeat=2))
    for number in range(count):
        for x, y in pairs[number % 5 :: 5]:
            assert optimised.outcome(f"f{number}", x, y) == plain.outcome(f"f{number}", x, y), (number, x, y)


def test_a_kernel_from_source_keeps_only_the_checks_that_can_fail(compiler):
    source = """
    fn item(a: [float], i: int) -> float  return a[i]  end
    kernel totals(a: [float], weights: [float]) -> float
      var total = 0.0
      for i in range(len(a))
        total += item(a, i) * weights[0]
      end
      return total
    end
    print(totals([1.0], [2.0]))
    """
    text = ir_of(compiler, source)
    [entry] = [function for function in text.split("\n\n") if re.match(r"fn \d+ totals\S* Entry", function)]
    before, _, loop = entry.partition("Loop")
    assert before.count("Check Bounds") == 1
    assert not re.search("Bounds|Call|Interrupt", loop)


def test_neither_slices_nor_guesses_change_the_result():
    """The first guess is too low, and the second is enough."""
    ways = "[[1, 0], [900, 0], [1000000, 0], [900, 3000], [900, 200000]]"
    results = f"map_each({ways}, fn(way) dump_ir(optimise_within(unit, way[0], way[1])) end)"
    assert len(set(on_unit(results, RUNTIME + random_functions(7, 20), SETUP))) == 1


def ir_of(compiler, source, **options):
    return compiler.compile(Request("<source>", text=source, emit="ir", verify=True, **options)).output.decode()


def test_a_deep_chain_that_folding_cuts_off_is_dropped(compiler):
    chain = "".join(f"fn f{n}(x: int) -> int  print(x)  return f{n + 1}(x) * f{n + 1}(1)  end\n" for n in range(500))
    source = chain + "fn f500(x: int) -> int  return x  end\nvar n = 1\nif n > LIMIT  print(f0(n))  end"
    kept, dropped = (re.findall(r"^fn \d+ f\d", ir_of(compiler, source.replace("LIMIT", n)), re.M) for n in "01")
    assert len(kept) >= 490
    assert dropped == []


def test_a_long_function_inlines_only_in_its_loops(compiler):
    source = "fn f(a, b)\n" + "a = a + b\n" * 3000 + "while a < b  a = a - b  end  return a  end\nlet g = f\ng(1, 2)"
    text = ir_of(compiler, source)
    assert len(re.findall(r"Call Ref add_any", text)) >= 3000
    assert "subtract_any" not in text


@pytest.mark.parametrize("optimise", [False, True])
def test_barriers_work_at_any_depth_of_calls(compiler, optimise):
    chain = "".join(f"fn wait{n}() -> none  wait{n + 1}()  end\n" for n in range(12))
    source = f"""{chain}
    fn wait12() -> none  barrier()  end
    kernel reverse_blocks(a: [int]) -> int
      let slots = shared_array(4, 0)
      slots[local_id()] = a[thread_id()]
      wait0()
      return slots[3 - local_id()]
    end
    print(reverse_blocks(range(8), block=4))
    """
    unit = compiler.unit(Request("<barriers>", text=source, optimise=optimise, verify=True))
    written = []
    run_unit(compiler, unit, Bridge(Permissions(), []), written.append, KernelOptions("cpu"))
    assert b"".join(written) == b"[3, 2, 1, 0, 7, 6, 5, 4]\n"


def test_a_kernels_function_loses_the_parameters_that_never_vary(compiler, octoflow):
    steps = "".join(f"total = (total * 3 + pair.a[(i + {n}) % 2] * scale + shift) % 1009\n" for n in range(30))
    source = f"""
    struct Pair(a: [int], b: [int])
    fn stir(scale: int, pair: Pair, i: int, shift: int) -> int  var total = 0  {steps}  return total  end
    fn twice(pair: Pair, i: int) -> int  return stir(5, pair, i, 1) * 1009 + stir(5, pair, i + 1, 2)  end
    kernel k(pair: Pair) -> int  return twice(pair, thread_id())  end
    let pair = Pair([3, 4], [0])
    print(k(pair, grid=2) == [twice(pair, 0), twice(pair, 1)])
    """
    [stir] = [part for part in ir_of(compiler, source).split("\n\n") if re.match(r"fn \d+ stir\S* Device", part)]
    assert stir.count("Param") == 2
    assert octoflow("main.flow", source=source) == (0, "true\n", "")
