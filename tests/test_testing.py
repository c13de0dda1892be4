"""`test`: finding .flow tests, keeping them apart, and what a failure shows."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from octoflow.permissions import Permissions
from octoflow.testing import NoTests, run_tests

ROOT = Path(__file__).parent.parent
SETUP = """use testing
struct Pt(x, y)  enum Shape(Circle(r), Empty)
var calls = 0
fn next()  calls += 1  return calls  end
fn below(a, b)  assert(a < b)  end
kernel positive(a: [int])  assert(a[thread_id()] > 0)  end
let long = repeat("x", 70)
"""
# Each body, and the lines of its report that start with `=`.
COMPARISONS = {
    "assert(next() == next())": ["left:  1", "right: 2"],
    "assert(u8(3) >= 4)": ["left:  3", "right: 4"],
    "assert(next() / 4 > 1)": ["left:  0.25", "right: 1"],
    "assert(9007199254740993 * next() <= 1)": ["left:  9007199254740993", "right: 1"],
    'assert("1" == 1, f"after {next()}")': ['left:  "1"', "right: 1"],
    'assert("a\\n" != "a\\n", "same")': ['left:  "a\\n"', 'right: "a\\n"'],
    "assert(1 < 2 && none == next() && 3 < 2)": ["left:  none", "right: 1"],
    'below(1, 2)  below("b", "a")': ['left:  "b"', 'right: "a"'],
    "assert(Circle(1) == Circle(2))": ["left:  Circle(1)", "right: Circle(2)"],
    'assert(["1"] == [1])': ['left:  ["1"]', "right: [1]"],
    'assert(Pt(1, "2") == Pt(1, 2))': ["left:  Pt(1, 2)", "right: Pt(1, 2)", 'at .y, "2" against 2'],
    "for x in range(1000000)  assert(x * 2 < 1999990)  end": ["left:  1999990", "right: 1999990"],
    'let caught = try(assert(1 == 2))  assert(caught.error == "assertion failed")  assert(false)': [],
    "assert(1 == 2 || false)": [],
    "positive([1, 0])": [],
}
DIFFERENCES = {
    "let a = range(1000000)  let b = clone(a)  b[777] = 0  assert(a == b)": "at [777], 777 against 0",
    "assert(range(99) == range(98))": "the lengths are 99 and 98",
    'assert({"k": [long, 1]} == {"k": [long, 2]})': 'at ["k"][1], 1 against 2',
    'assert({"k": long} == {"k": long, "j": 1})': 'only one has the key "j"',
    'assert(long + "ab" == long + "ac")': 'from character 71: "b" against "c"',
    "let a = [1]  push(a, a)  assert(a == [1, 2])": "against 2",
}
FAILURES = {
    "assert_near(1.00001, 1)": "1.00001 is not within 1e-9 of 1",
    'assert_near({"k": [1, 2]}, {"k": [1, 2.5]}, 0.1)': 'at ["k"][1], 2 is not within 0.1 of 2.5',
    "assert_near([1], [1, 2])": "the shape is [1], not [2]",
    'assert_near({"a": 1}, {"b": 1})': "the keys are [a], not [b]",
    "assert_near(0 / 0, 1)": "NaN is not within",
    "assert_near(1e308, 1 / 0)": "of inf",
    'assert_near("1", 1)': "got 1 (string), not 1 (int)",
    "assert_fails(fn() 7 end)": "expected an error, but got 7",
    'assert_fails(fn() panic("one") end, "two")': 'expected an error with "two", but got "one"',
    "return 1 == 2": "the test returned false",
    "exit(0)": "exit(0) was called",
    'read_file("secret")': "needs --allow-read",
}
PASSES = [
    "assert(next() == 1)",
    "assert(next() == 1)  return true",
    "assert_near([0.1 + 0.2, 0 / 0, 1 / 0, 1e12 + 1], [0.3, 0 / 0, 1 / 0, 1e12])",
    'assert(assert_fails(fn() panic("one two") end, "two") == "one two")',
    'assert(read_line() == "")',
    "let x = 0.5  assert(x < 1 && u8(200) > 100)",
]


@pytest.fixture(scope="module")
def outcomes(compiler, tmp_path_factory):
    bodies = [*COMPARISONS, *DIFFERENCES, *FAILURES, *PASSES]
    path = tmp_path_factory.mktemp('a "b"') / "all_test.FLOW"
    path.write_text(SETUP + "".join(f"fn test_{at}()\n  {body}\nend\n" for at, body in enumerate(bodies)))
    return dict(zip(bodies, run_tests([path.parent], "cpu"), strict=True))


def notes(outcome):
    return re.findall(r"^ += (.*)", outcome.failure, re.M)


def test_a_failed_comparison_shows_both_values(outcomes):
    assert {body: notes(outcomes[body]) for body in COMPARISONS} == COMPARISONS
    assert not any(outcomes[body].passed for body in COMPARISONS)
    assert "\n9 |   assert(next() == next())\n" in outcomes["assert(next() == next())"].failure
    assert "<tests>" not in "".join(outcome.failure for outcome in outcomes.values())


def test_long_values_are_cut_and_their_first_difference_is_named(outcomes):
    for body, difference in DIFFERENCES.items():
        assert notes(outcomes[body])[2].endswith(difference)
        assert len(outcomes[body].failure) < 1500


def test_helpers_and_other_failures(outcomes):
    for body, message in FAILURES.items():
        assert message in outcomes[body].failure


def test_a_test_is_not_touched_by_those_before_it(outcomes):
    assert [outcomes[body].failure for body in PASSES] == [""] * len(PASSES)


def test_no_test_is_passed_over_in_silence(compiler, tmp_path):
    source = "fn test_a() end fn test_a() end @private fn test_b() end fn test_c(x) end fn test_d(x = 1) end return"
    (tmp_path / "test_it.flow").write_text(source)
    reasons = [outcome.failure.partition("since it ")[2] for outcome in run_tests([tmp_path])]
    assert reasons == ["is defined twice, and the second hides the first", "is private", "has parameters", ""]
    with pytest.raises(NoTests, match="'zz'"):
        run_tests([tmp_path], name_filter="zz")


def test_limits_permissions_and_output(compiler, tmp_path):
    (tmp_path / "a_test.flow").write_text("""
        fn test_loop() while true print("again") end end
        fn test_sleep() sleep(5000) end
        fn test_env() print(env("NO_SUCH_VARIABLE") + "é") eprint("aside") end""")

    def run():
        return run_tests([tmp_path], permissions=Permissions.from_grants(["env"]), timeout=0.5)

    with ThreadPoolExecutor(1) as pool:
        for loop, sleeper, last in (run(), pool.submit(run).result()):
            assert "timed out after 0.5 s" in loop.failure
            assert "timed out after 0.5 s" in sleeper.failure
            assert re.match(r"\[\d+ earlier bytes]", loop.output)
            assert len(loop.output) < 70_000
            assert (last.failure, last.output) == ("", "é\naside\n")


def test_the_search_and_the_exit_status(octoflow, tmp_path):
    source = "fn test_mean() assert(1 == 2) end  fn test_roots() end"
    assert octoflow("test")[0] == 2
    (tmp_path / "sums_test.flow").write_text(source)
    (tmp_path / "sums.flow").write_text("fn test_not_sought() assert(false) end")
    status, output, _ = octoflow("test")
    assert status == 1
    assert "1 passed, 1 failed in" in output
    assert octoflow("test", "-k", "roots")[0] == 0
    (tmp_path / "broken_test.flow").write_text("fn test_a() print(nothing) end")
    status, output, _ = octoflow("test", "--filter=t")
    assert status == 2
    assert "broken_test.flow:1:19: error[unknown-variable]" in output
    assert "1 passed, 1 failed, 1 file did not compile" in output


def test_the_example_passes_on_a_device(octoflow, lavapipe, tmp_path):
    status, output, _ = octoflow("test", ROOT / "examples/testing", "--device", "gpu", "--stats", "stats.json")
    assert (status, output.splitlines()[-1].partition(" in ")[0]) == (0, "4 passed, 0 failed")
    assert int(re.search(r'"dispatches": (\d+)', (tmp_path / "stats.json").read_text())[1]) >= 2
