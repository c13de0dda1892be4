"""The Wasm emitter's conventions, on hand-written IR."""

import pytest
from wasm_harness import (
    CONSTANTS,
    ENUMS,
    IMPORTS,
    RUNTIME,
    SAVED,
    SHARED,
    STATIC_BASE,
    Machine,
    emit,
    on_unit,
    run_natively,
)

from octoflow.compiler import CompileError, Request
from octoflow.engine import Trap, compile_module

MAX, MIN = 2**63 - 1, -(2**63)

HOST = """
Host triangle I64 EXPORTED slot=1
  n = Param #0; Set.I64 0 #0; Set.I64 0 #1
  Loop
    i0 = Get #1; done = LessEqual.Bool n i0; If done; Break; End
    i = AddChecked i0 1; Set.I64 i #1; low = And i 1; odd = Equal.Bool low 1; If odd; Continue; End
    Once; big = Less.Bool 6 i; If big; Set.I64 i #1; Break; End; t = Get #0; u = Add t i; Set.I64 u #0; End
  End
  r = Get #0; Return r
Host add I64 EXPORTED
  a = Param #0; b = Param #1; r = AddChecked a b @7; Return r
Host subtract I64 EXPORTED
  a = Param #0; b = Param #1; r = SubtractChecked a b; Return r
Host multiply I64 EXPORTED
  a = Param #0; b = Param #1; r = MultiplyChecked a b; Return r
Host steps I64 EXPORTED
  a = Param #0; b = AddChecked -2 a; c = SubtractChecked b -5; d = MultiplyChecked c -1; Return d
Host index I64 EXPORTED
  i = Param #0; Bounds i 3 @11/22; r = Load.I32 65536 i #Heap,1,1; w = ConvertUnsigned r; Return w
Host attempt I64 EXPORTED
  i = Param #0
  Try; small = Less.Bool i 100; Check small i #Shift @5; r = Call i #index @33; Set.I64 r #0; Catch; Set.I64 -1 #0; End
  v = Get #0; Return v
Host collects Void
  Poll @40; Return
Host roots I64 EXPORTED
  dead = Param.Ref #0; value = Param.Ref #1; held = Param.Ref #2; Set.Ref held #0
  Store 4096 _ dead #Heap,8,0; Poll @41; Call #collects @42/43
  v = Get.Ref #0; r = Add value v; Return r
Host numbers I64 EXPORTED
  n = Param #0; x = Convert.F64 n; y = Multiply.F64 x -2.5; z = Convert.F32 y; f = Floor.F32 z; i = Convert.I32 f
  w = Convert i; less = Less.Bool w 0; r = Select less w 99; Return r
"""

KERNELS = """
Device item I64
  i = Param #0; address = Argument #96; length = Argument #104; Bounds i length @9
  r = Load address i #Heap,8,0; Return r
Entry reverse Void slot=1 locals=1
  t = Thread; last = Argument #112; i = Subtract last t; v = Call i #item; Store _ _ v #Local,8,0
  w = Load _ _ #Local,8,0; out = Argument #120; Store out t w #Heap,8,0; Return
Entry extremes Void slot=2
  t = Thread; address = Argument #96; v = Load address t #Heap,8,0; out = Argument #120
  a = Atomic out 0 v #Heap,8,0,Min; b = Atomic out 1 v #Heap,8,0,Max; c = Atomic out 2 v #Heap,8,0,MaxUnsigned
  d = Atomic out 3 v #Heap,8,0,Add; e = Atomic out 4 v 0 #Heap,8,0,CompareExchange; Return
Entry scan Void WAITS slot=3 locals=1
  t = Thread; place = And t 7; v = Call t #item; Store _ place v #Shared,8,0; Store _ _ t #Local,8,0; Set.I64 1 #0
  Loop
    step = Get #0; done = LessEqual.Bool 8 step; If done; Break; End
    Barrier
    reaches = LessEqual.Bool step place
    If reaches
      from = Subtract place step; left = Load _ from #Shared,8,0; Barrier
      own = Load _ place #Shared,8,0; sum = Add own left; Store _ place sum #Shared,8,0
    Else
      Barrier
    End
    doubled = Add step step; Set.I64 doubled #0
  End
  total = Load _ place #Shared,8,0; out = Argument #120; at = Load _ _ #Local,8,0; Store out at total #Heap,8,0; Return
"""


@pytest.fixture(scope="module")
def modules():
    return compile_module(emit(RUNTIME + HOST, statics=b"abcd")), compile_module(emit(IMPORTS + KERNELS, number=1))


@pytest.fixture
def machine(modules):
    return Machine(*modules)


def test_regions_conversions_and_statics(machine):
    assert machine.call("triangle", 20) == 2 + 4 + 6
    assert [machine.call("numbers", n) for n in (3, -3)] == [-8, 99]
    assert machine.call("index", 2) == ord("d")
    assert machine.memory.view[STATIC_BASE : STATIC_BASE + 4] == b"abcd"


def test_checked_arithmetic_fails_exactly_on_overflow(machine):
    edges = [0, 1, -1, 2, -2, 2**31, 2**32, -(2**32), MAX, MAX - 2, MAX - 3, MIN, MIN + 1, MIN + 2]
    cases = [("steps", (a,), [a - 2, a + 3, -a - 3]) for a in edges]
    for a in edges:
        for b in edges:
            cases += [("add", (a, b), [a + b]), ("subtract", (a, b), [a - b]), ("multiply", (a, b), [a * b])]
    for name, arguments, results in cases:
        if all(MIN <= result <= MAX for result in results):
            assert machine.call(name, *arguments) == results[-1]
        else:
            with pytest.raises(Trap):
                machine.call(name, *arguments)
            assert machine.reports.pop()[0][0] == ENUMS["Fault"].index("Overflow")


def test_a_failed_check_is_caught_and_leaves_a_trace(machine):
    assert [machine.call("attempt", i) for i in (0, 5, 200)] == [ord("b"), -1, -1]
    assert [report[:2] for report in machine.reports] == [
        ((ENUMS["Fault"].index("Bounds"), 5, 3), [11, 22, 33]),
        ((ENUMS["Fault"].index("Shift"), 200, 0), [5]),
    ]


def test_only_live_refs_reach_the_frame(machine):
    assert machine.call("roots", 1001, 1002, 1003) == 2005
    assert machine.reports == []
    machine.put(CONSTANTS["STACK_LIMIT"], 0)
    machine.call("roots", 2001, 2002, 2003)
    assert [trace for _, trace, _ in machine.reports] == [[41], [40, 42, 43]]
    assert all(seen & {2001, 2002, 2003} == {2002, 2003} for _, _, seen in machine.reports)


def test_an_entry_runs_its_threads_up_to_the_first_fault(machine):
    assert machine.launch(1, [5, 6, 7], 3, last=2) == (0, [7, 6, 5])
    assert machine.launch(1, [1, 2, 3], 9, last=1)[0] == 1
    assert machine.fault() == [2, ENUMS["Fault"].index("Bounds"), -1, 3, 9, 0]


def test_atomics(machine):
    assert machine.launch(2, [4, -9, 30, -2, 1], 5) == (0, [-9, 30, -2, 24, 4])


def test_threads_take_turns_at_barriers(machine):
    values = [n * n for n in range(21)]
    assert machine.launch(3, values, 21) == (0, [sum(values[n & ~7 : n + 1]) for n in range(21)])
    assert 8 * machine.call("call_entry", 3, 0, 0, 0) < SHARED - SAVED
    assert machine.launch(3, values[:11], 21)[0] == 1
    assert machine.fault()[:4] == [11, ENUMS["Fault"].index("Bounds"), 11, 11]


def test_the_shadow_stack_fills_before_the_native_one():
    floats = range(300)
    lets = " ".join(f"let x{n + 1} = sqrt(x{n})" for n in floats)
    source = f"""
        fn descend(x0: float, depth: int) -> float
          if depth == 0 return 0 end
          {lets}
          return descend(x0, depth - 1) + {" + ".join(f"x{n}" for n in floats)}
        end
        print(descend(1, 10000))
        print(try(descend(1, -1)).error)
    """
    assert run_natively(source) == "3000000\nstack overflow\n"


def test_many_objects_outlive_collections_in_a_loop():
    # There are more than a rare path would store, and more than a loop would park.
    names = [f"s{n}" for n in range(50)]
    source = f"""
        fn churn(seed)
          {" ".join(f"let {name} = [seed + {n}]" for n, name in enumerate(names))}
          var total = 0
          for i in range(100000)
            let garbage = array_new(100, i)
            total += garbage[0] - i + {" + ".join(f"{name}[0]" for name in names)}
          end
          return total
        end
        print(churn(argc()))
    """
    assert run_natively(source) == f"{100000 * sum(range(50))}\n"


def test_a_giant_function_keeps_its_values_through_loops_that_park_them(octoflow):
    count = 600
    lines = ["fn giant(seeds: [int]) -> int", "let grown: [int] = []", "var total = 0"]
    lines += [f"let v{n} = seeds[{n % 3}] + {n}" for n in range(count)]
    lines += [f"for i in range(3)  push(grown, v{n} + i)  total += v{count - 1 - n}  end" for n in range(count)]
    lines += ["for pass in range(1)"] * 190 + ["if total > 0  break  end", "total = 0"] + ["end"] * 190
    lines += ["return total + sum(grown)", "end", "print(giant([5, 7, 11]))"]
    values = sum([5, 7, 11][n % 3] + n for n in range(count))
    assert octoflow("main.flow", source="\n".join(lines)) == (0, f"{6 * values + 3 * count}\n", "")


def test_a_module_of_kernels_holds_nothing_for_host_code(compiler):
    request = Request("<source>", text="kernel k(x: [int]) -> int  return x[thread_id()] + 1  end", aim="kernel")
    module = compiler.compile(request).output
    compile_module(module)
    assert b"poll" not in module and b"fail_check" not in module
    assert b"poll" in compiler.compile(Request("<source>", text="while true end")).output


def test_a_unit_whose_draft_would_be_too_large_gives_no_module():
    sizes = "[len(emit_wasm(unit, true, 1000000)), len(emit_wasm(unit, true, 1000))]"
    fitting, refused = on_unit(sizes, RUNTIME + HOST)
    assert fitting > 0
    assert refused == 0


def test_a_function_that_the_engine_would_not_take_is_a_compile_error(compiler):
    source = "".join(f"let v{n} = argc()\n" for n in range(60_000)) + "".join(f"print(v{n})\n" for n in range(60_000))
    with pytest.raises(CompileError, match="too-large"):
        compiler.compile(Request("<source>", text=source))
