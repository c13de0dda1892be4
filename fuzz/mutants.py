"""Inputs that are nearly right: the repository's own programs, intents, manifest and app, each changed a little."""

import base64
import copy
import json
import random
import re
import zlib
from functools import cache
from typing import Any

import yaml
from random_syntax import STATEMENTS, WORDS, mutant

from octoflow import app
from octoflow.intent.operations import library_operations
from octoflow.intent.prompt import examples
from parity.programs import ROOT

MANIFEST = ROOT / "examples/manifest/vectors.gcuda"
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|\d+\.\d+|\w+|[-+*/%<>=!&|^]+|\s+|.')
# What reaches outside the program, depends on the time or on the order of threads, or is too slow for stage 0.
_UNSTEADY = re.compile(
    r'// (options|native only)|\buse |\b(http_|now|time|rand|gpu_(rand|timer|info)|atomic_|shared_array)|eprint|\d{6}\)'
    r"|\b(exec|sleep|read_line|extern|host_\w+|is_pending|parallelism)\b|_bits\("
)
_ODD_BYTES = [b"\0", b"\xff", b"\r", b"\t", b"\xef\xbb\xbf", b"\xc2\xa0", b"\xe2\x80\xa8", b"\\", b'"', b"'", b"\n"]
_ODD_BYTES += [b"{", b"[", b"&a ", b"*a", b"<<: ", b"!!", b": ", b"- ", b"\\ud800", b"\\0", b"9" * 30, b"? ", b"%"]
_ODD_VALUES: list[Any] = [None, True, 0, -1, 2, 0.5, 2**63, 10**30, 1e308, float("nan"), float("inf"), [], {}, [[]]]
_ODD_VALUES += ["", " ", "-", "é", "\0", "\ud800", "a\nb", '"', "\\", "{x}", "end", "x" * 300, "1", "..", "²", "a.csv"]
_NUMBERS = ["0", "1", "2", "-1", "0.5", "255", "256", "1e308", "9223372036854775807", "u8(3)", "f32(2)", "true", "none"]
_KIN = [
    ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=", ">", "&&", "||"],
    ["=", "+=", "-=", "*=", "/=", "%=", "|=", "<<="],
    ["int", "float", "f32", "u8", "u32", "i32", "u64", "bool", "string", "any"],
    ["let", "var", "stream"],
    ["fn", "stage"],
    ["break", "continue", "return"],
]


def changed_bytes(rng: random.Random, data: bytes) -> bytes:
    at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
    put = rng.choice([b"", rng.randbytes(1), rng.choice(_ODD_BYTES), rng.choice(_ODD_BYTES), data[other : other + 20]])
    return data[:at] + put + data[at + rng.choice([0, 0, 1, 1, 4, len(data)]) :]


def _changed_tokens(rng: random.Random, text: str) -> str:
    """Mostly for one of the same kind, so that the program still gets past the parser."""
    tokens = _TOKEN.findall(text)
    at = rng.choice([at for at, token in enumerate(tokens) if token.strip(" \n()[],")] or [0])
    token, near = "".join(tokens[at : at + 1]), tokens[max(at - 150, 0) : at + 150]
    if rng.random() < 0.1:
        choices = [*WORDS, "", "\n"]
    elif kin := [each for each in _KIN if token in each]:
        choices = kin[0]
    elif token[:1].isdigit() or token[:1] == '"':
        choices = [*_NUMBERS, '""', "[]", f"[{token}]", *(each for each in near if each[0] == '"')][:24]
    else:
        choices = [each for each in near if each.isidentifier() and each not in WORDS] or WORDS
    tokens[at : at + 1] = [rng.choice(choices)]
    return "".join(tokens)


def _changed_lines(rng: random.Random, text: str) -> str:
    lines = text.split("\n")
    at = rng.randrange(len(lines))
    lines[at : at + rng.randint(0, 1)] = [rng.choice([*lines, ""])]
    return "\n".join(lines)


@cache
def _programs() -> list[str]:
    paths = sorted(path for folder in ("programs", "rejected") for path in (ROOT / "tests" / folder).glob("*.flow"))
    texts = [path.read_text("utf-8-sig", "replace") for path in paths]
    return [re.sub(r"(?m)^\s*//.*\n", "", text) for text in texts if not _UNSTEADY.search(text)]


def source(seed: int) -> bytes:
    rng = random.Random(seed)
    text = rng.choice(_programs())
    for _ in range(rng.randint(1, 3)):
        text = rng.choice([_changed_tokens] * 3 + [_changed_lines])(rng, text)
    return text.encode()


def syntax(seed: int) -> bytes:
    rng = random.Random(seed)
    text = mutant(rng) if rng.random() < 0.7 else "\n".join(rng.choices(STATEMENTS, k=2)).replace(";", "\n")
    text = re.sub(" ", lambda _: rng.choices([" ", "", "\n", " // c\n"], [60, 8, 1, 1])[0], text.replace("f()\n", ""))
    return changed_bytes(rng, text.encode()) if rng.random() < 0.3 else text.encode()


def _slots(value: Any) -> list[tuple[Any, Any]]:
    """Each container inside `value`, with each of its keys."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    return [slot for key in list(keys)[:12] for slot in [(value, key), *_slots(value[key])]]


def _changed_data(rng: random.Random, data: Any, words: list[str]) -> Any:
    data = copy.deepcopy(data)
    for _ in range(rng.randint(1, 2)):
        (holder, key), (other, other_key) = rng.choices(_slots(data), k=2)
        old, action = holder[key], rng.randrange(7)
        if action == 0 and len(data) > 1:
            del holder[key]
        elif action == 1 and isinstance(holder, dict):
            holder[str(rng.choice([other_key, *_ODD_VALUES]))] = holder.pop(key)
        elif action < 4 and isinstance(old, str):
            holder[key] = rng.choice([rng.choice(words), _changed_tokens(rng, old), old + str(rng.choice(_ODD_VALUES))])
        else:
            holder[key] = copy.deepcopy(rng.choice([other[other_key], [old], *rng.sample(_ODD_VALUES, 3)]))
    return data


def _document(rng: random.Random, data: Any, words: list[str]) -> bytes:
    changed = _changed_data(rng, data, words)
    text = (json.dumps(changed) if rng.random() < 0.5 else yaml.safe_dump(changed)).encode()
    return changed_bytes(rng, text) if rng.random() < 0.25 else text


def intent(seed: int) -> bytes:
    rng = random.Random(seed)
    example = rng.choice(examples())
    return _document(rng, example.intent | {"inputs": example.inputs}, sorted(library_operations()))


def manifest(seed: int) -> bytes:
    words = ["vectors.flow", "-I", "-I .", "1e999GB", "0.1B", "float64", "stdlib/math", "nvidia", "--no-optimise"]
    return _document(random.Random(seed), yaml.safe_load(MANIFEST.read_text()), words)


@cache
def _app_contents() -> Any:
    stored = base64.b64decode((ROOT / "tests/apps/format-1.base64").read_text())
    return json.loads(zlib.decompress(stored[len(app.framed(b"")) :]))


def app_payload(seed: int) -> bytes:
    """Without the frame, whose checksum would refuse every change."""
    return json.dumps(_changed_data(random.Random(seed), _app_contents(), [*WORDS, "math.flow", "runtime"])).encode()


def spirv_edits(seed: int) -> bytes:
    """A line for each: where in the module, as a fraction, how many bytes go, and the bytes that come."""
    rng, edits = random.Random(seed), []
    for _ in range(rng.randint(1, 3) if seed % 20 else 0):  # now and then, the module as it was made
        put = rng.choice([rng.randbytes(1), rng.randbytes(4), bytes(4), b"\xff" * 4, b"", rng.choice(WORDS).encode()])
        edits.append(f"{rng.random() ** 3:.5f} {rng.choice([len(put)] * 5 + [0, 4, 1 << 20])} x{put.hex()}\n")
    return "".join(edits).encode()
