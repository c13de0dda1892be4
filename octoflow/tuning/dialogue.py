"""What the model is told: the kernel, what it uses, its profile and why its last answer was refused. Never data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from octoflow.models import Message, Model
from octoflow.tuning.judge import Judge, Verdict
from octoflow.tuning.source import Kernel, Refused, Source

_RULES = """\
You make OctoFlow kernels faster. Answer with the rewritten kernel in one ``` block, and nothing else in that block.
Keep its first line. It must give exactly the same results, writes and errors, so do not reorder float arithmetic.
A kernel runs once for each thread; thread_id() is the thread's number, and the values it returns form an array.
Blocks close with `end`, and have no braces or colons: `if a < b ... elif ... else ... end`, `while a < b ... end`,
`for i in range(low, high) ... end`. `let` declares a constant and `var` a variable. `break` and `return` leave early.
`if c then a else b` is an expression. `/` always gives a float. Int overflow and a bad index are errors.
A kernel cannot declare functions, allocate or recurse. Move work out of loops, leave loops early, and reuse values."""
_EXAMPLE = """\
kernel has(a: [int], wanted: [int]) -> bool
  var found = false
  for j in range(len(wanted))
    if wanted[j] == a[thread_id()]
      found = true
    end
  end
  return found
end"""
_EXAMPLE_ANSWER = """\
kernel has(a: [int], wanted: [int]) -> bool
  for j in range(len(wanted))
    if wanted[j] == a[thread_id()]
      return true
    end
  end
  return false
end"""
_FEWEST_TOKENS = 512


@dataclass(frozen=True)
class Kept:
    source: Source
    verdict: Verdict


def profile_of(judge: Judge) -> str:
    timed = zip(judge.shapes, judge.seconds_by_shape(), strict=True)
    return "\n".join(f"{own.launches} x {seconds * 1000:.3f} ms with {own.words}" for own, seconds in timed)


def attempts(
    open_model: Callable[[], Model], source: Source, kernel: Kernel, judge: Judge, profile: str, retries: int
) -> Iterator[Kept | Refused]:
    """It ends with the first that is kept. The model is closed before each is judged, so a local one takes no time."""
    context, variables = source.context(kernel), ", ".join(sorted(source.reach(kernel).variables))
    question = [f"It can use:\n{_fenced(context)}"] * bool(context) + [f"Globals: {variables}"] * bool(variables)
    question += [f"Launches:\n{profile}", f"Make this faster:\n{_fenced(kernel.text)}"]
    opening = [_said("system", _RULES), _said("user", f"Make this faster:\n{_fenced(_EXAMPLE)}")]
    opening += [_said("assistant", _fenced(_EXAMPLE_ANSWER)), _said("user", "\n".join(question))]
    latest: list[Message] = []
    for attempt in range(retries + 1):
        with open_model() as model:
            reply = model.reply([*opening, *latest], most_tokens=_FEWEST_TOKENS + len(kernel.text), seed=attempt)
        try:
            if reply.is_cut_off:
                raise Refused("the answer was cut off")
            changed, rewrite = source.with_rewrite(kernel, reply.text)
            verdict = judge.verdict(rewrite, source.numbers(kernel) | changed.numbers(rewrite))
        except Refused as refusal:
            latest = [_said("assistant", reply.text), _said("user", f"Refused: {refusal}. Try another way.")]
            yield refusal
        else:
            yield Kept(changed, verdict)
            return


def _said(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def _fenced(text: str) -> str:
    return f"```\n{text}\n```"
