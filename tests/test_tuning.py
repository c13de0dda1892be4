"""`tune`: what is refused, what is kept, and what happens to the file. The model's replies are scripted."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from scripted_server import ScriptedServer, answer

from octoflow.compiler import Request
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.services import Bridge
from octoflow.tuning.bench import Bench
from octoflow.tuning.judge import CannotTune, Judge
from octoflow.tuning.source import Refused, Source

ROOT = Path(__file__).parent.parent
PRIMES = (ROOT / "examples/tuning/primes.flow").read_text()
SLOW = re.search(r"^kernel.*?^end", PRIMES, re.S | re.M)[0]
QUICK = SLOW.replace("prime = false", "return false")

PROGRAM = """struct Gain(factor: float, table: [int])
let LIMIT = 100
var offset = 0
offset = 3
fn bounded(x: float) return min(x, LIMIT) end
@private
kernel mix(a: [float], counts: [int], gain: Gain, f, k: int = 2) -> float
  let i = thread_id()
  atomic_add(counts, 0, 1)
  return f(bounded(a[i])) * gain.factor + gain.table[i] * k + offset + 0 * a[i]
end
let counts = [0]
for n in [5, 50]
  mix(range(n), counts, Gain(0.5, range(n)), fn(x) x + n end)
end
"""
MIX = re.search(r"^kernel.*?^end", PROGRAM, re.S | re.M)[0]
# Each is refused from its text alone.
SMUGGLED = {
    MIX + '\nwrite_file("x", "y")': "nothing before or after",
    'print(read_file("x"))\n' + MIX: "nothing before or after",
    MIX + "\nfn bounded(x) return x end": "nothing before or after",
    MIX + "\n" + MIX: "nothing before or after",
    "use sqlite\n" + MIX: "nothing before or after",
    "@device(cpu)\n" + MIX: "nothing before or after",
    MIX.replace("let i", 'use "other"\n  let i'): "must not declare or import",
    MIX.replace("let i", 'write_file("x", "y")\n  let i'): "does not compile",
    MIX.replace("let i", 'host_call("tune_answer", [0])\n  let i'): "does not compile",
    MIX.replace("int = 2", 'int = len(read_file("x"))'): "first line must stay",
    MIX.replace("a: [float]", "a: [f32]"): "first line must stay",
    MIX.replace("-> float", "-> f32"): "first line must stay",
    MIX.replace("mix", "bounded"): "first line must stay",
    MIX.replace("kernel", "fn"): "one kernel",
    MIX.removesuffix("end"): "does not compile",
    MIX.replace("let i", "// \x1b[2K\u202e\n  let i"): "a diff would not show",
    MIX.replace("offset", "3"): "same global variables: offset",
    MIX.replace("atomic_add(counts, 0, 1)", "counts[0] += 1"): "drops the atomics",
    MIX.replace("let i", "// quicker\n  let i"): "the same kernel",
    MIX + " " * 40_000: "longer than",
    "": "one kernel",
    "Sorry, I can't.": "does not compile",
}
# Each gives the right answer in the program's own launches, but for the first two.
WRONG = [
    ("* k", "* k * 2", "result differs, with the program's own arguments"),
    ("0, 1)", "0, 2)", "other values in counts"),
    ("gain.factor", "0.5", "result differs"),
    ("* k", "* 2", "result differs"),
    ("bounded(a[i])", "bounded(floor(a[i]))", "result differs"),
    ("bounded(a[i])", "a[i]", "result differs"),
    (" + 0 * a[i]", "", "result differs, with inf in a"),
    ("gain.table[i]", "gain.table[min(i, len(gain.table) - 1)]", "no error, with"),
    ("let i = thread_id()", "let i = if len(a) == 777 then 0 else thread_id()", "result differs, with size 777"),
    ("  return", "  if a[i] == 31337 return 0 end\n  return", "result differs, with 31337"),
    ("  return", "  print(i)\n  return", "prints something else"),
    ("  return", "  let big = array_new(2000000000, 1.5)\n  a[i] = big[i]\n  return", "does not compile"),
]


def source_of(compiler, text, path="main.flow"):
    return Source(compiler, Request(path), text.encode())


@contextmanager
def judging(compiler, text, device="cpu", patience=None):
    """Gives a function from a reply to a verdict."""
    source = source_of(compiler, text)
    (kernel,) = source.kernels
    with Bench(source, [kernel], Bridge(Permissions(), []), KernelOptions(device), None) as bench:
        bench.run_program(None)
        judge = Judge(bench, kernel, patience)

        def verdict(reply):
            changed, rewrite = source.with_rewrite(kernel, reply)
            return judge.verdict(rewrite, source.numbers(kernel) | changed.numbers(rewrite))

        yield verdict


def test_a_reply_can_only_replace_the_kernel(compiler):
    source = source_of(compiler, PROGRAM)
    for reply, reason in SMUGGLED.items():
        with pytest.raises(Refused, match=reason):
            source.with_rewrite(source.kernels[0], reply)
    rewrite = MIX.replace("0 * a[i]", "a[i] * 0")
    changed, _ = source.with_rewrite(source.kernels[0], f"Here:\n```flow\n// note\n{rewrite} // more\n```\nprint(1)")
    assert changed.text.decode() == PROGRAM.replace(MIX, rewrite)
    assert source.context(source.kernels[0]) == "let LIMIT = 100\nfn bounded(x: float) return min(x, LIMIT) end"


def test_wrong_rewrites_are_refused(compiler):
    with judging(compiler, PROGRAM) as verdict:
        for old, new, reason in WRONG:
            with pytest.raises(Refused, match=reason):
                verdict(MIX.replace(old, new))


def test_slower_and_hanging_rewrites_are_refused_and_a_faster_one_is_then_kept(compiler):
    with judging(compiler, PRIMES.replace("5000", "500"), patience=2) as verdict:
        with pytest.raises(Refused, match="time limit"):
            verdict(QUICK.replace("  for", "  while n == 7\n    prime = !prime\n  end\n  for"))
        with pytest.raises(Refused, match="agrees, but is not measurably faster"):
            verdict(SLOW.replace("divisor in range(2, 1000)", "step in range(4000)\n let divisor = 2 + step % 998"))
        with pytest.raises(Refused, match="result differs"):
            verdict(QUICK.replace("1000", "23"))
        assert verdict(QUICK).compared > 50


def test_a_rewrite_has_little_memory(compiler, monkeypatch):
    monkeypatch.setattr("octoflow.tuning.bench._SPARE_MEMORY", 32 << 20)
    with judging(compiler, PRIMES.replace("5000", "500")) as verdict, pytest.raises(Refused) as refusal:
        verdict(SLOW.replace("  return", "  for j in range(10000) print(j) end\n  return"))
    assert "out of memory" in refusal.value.detail


def test_a_flat_matrix_keeps_its_shape_on_a_device(compiler, system_lavapipe):
    kernel = "kernel flip(a: [float], n: int) -> float\n  let i = thread_id()\n  return a[i % n * n + int(i / n)]\nend"
    program = f"{kernel}\nflip(range(144), 12)"
    with judging(compiler, program, "gpu") as verdict, pytest.raises(Refused, match="result differs, with size 2 "):
        verdict(kernel.replace("  return", "  if n < 5 && len(a) == n * n return a[i] end\n  return"))


@pytest.mark.parametrize("body", ["let x = a[0]", "a[99] = 1"])
def test_a_kernel_that_shows_nothing_cannot_be_tuned(compiler, body):
    with pytest.raises(CannotTune, match="nothing can be"), judging(compiler, f"kernel k(a) {body} end try(k([1]))"):
        pass


def tune(octoflow, replies, *words):
    with ScriptedServer(*replies) as server:
        return *octoflow("tune", "main.flow", "--endpoint", server.url, "--model", "m", *words), server.requests


def test_the_pages_example_changes_nothing_unless_asked(octoflow):
    page = (ROOT / "docs/tuning.md").read_text()
    (octoflow.folder / "main.flow").write_text(PRIMES)
    status, diff, errors, _ = tune(octoflow, [answer(QUICK)])
    assert (status, (octoflow.folder / "main.flow").read_text()) == (0, PRIMES)
    assert diff.replace("main.flow", "primes.flow") == re.search(r"```diff\n(.*?)```", page, re.S)[1]
    assert re.match(r"tuning is_prime, launched\n1 x [\d.]+ ms with numbers: \[int\] of 5000\n", errors)


def test_write_keeps_all_else_and_the_model_sees_no_data(octoflow):
    reading = 'kernel idle(a) return a[0] end\nidle([1])\nappend_file("runs", "x")\nlet n = int(read_file("n"))\n'
    text = "\ufeff" + reading + PRIMES.replace("range(5000)", "range(n, n + 5000)")
    (file := octoflow.folder / "main.flow").write_bytes(text.replace("\n", "\r\n").encode())
    (octoflow.folder / "n").write_text("987654")
    file.chmod(0o640)
    replies = [
        answer(SLOW[:50], "length"),
        answer(SLOW.replace("return prime", "return prime && 0 < 1 / (n - n)  &&  n < 0")),
    ]
    flags = "--allow-read=n", "--allow-write=runs", "--write"
    status, diff, errors, requests = tune(octoflow, [*replies, answer(f"```\n{QUICK}\n```")], *flags)
    assert (status, file.stat().st_mode & 0o777, (octoflow.folder / "runs").read_text()) == (0, 0o640, "x")
    assert file.read_bytes() == text.replace(SLOW, QUICK).replace("\n", "\r\n").encode()
    assert "+      return false" in diff
    assert "cut off" in errors
    assert "is False, not True" in errors
    sent = json.dumps([body for _, body in requests])
    assert "its result differs" in sent
    assert not re.search("98765|False|idle", sent)


def test_refusals_leave_the_file(octoflow):
    (file := octoflow.folder / "main.flow").write_text(PRIMES)
    status, diff, errors, requests = tune(octoflow, [answer(QUICK + "\nexit(0)")], "--write", "--retries", "1")
    assert (status, diff, len(requests), file.read_text()) == (1, "", 2, PRIMES)
    assert "no rewrite was kept" in errors
    assert "it has is_prime" in tune(octoflow, [], "--kernel", "prime")[2]
    file.write_text(SLOW)
    assert tune(octoflow, [])[::2] == (2, "octoflow: error: the program did not launch is_prime\n")
