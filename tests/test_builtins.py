"""The portable builtins, under stage 0 and as native code, against Python and NumPy."""

import json
import math
import random
import statistics
import struct
from functools import partial

import numpy as np
import pytest
import stdlib_harness

from bootstrap.errors import FlowFault


@pytest.fixture(params=["stage0", "native"])
def evaluate(request):
    return partial(stdlib_harness.evaluate, native=request.param == "native")


CASES = {
    r'trim(" \t a b\n")': "a b",
    'trim("\u3000é\u00a0") + trim("  ")': "é",
    '[to_upper("az{`@1"), to_lower("AZ[@"), to_upper("aßé"), to_lower("É")]': ["AZ{`@1", "az[@", "ASSÉ", "é"],
    '[pad_left("é", 3, "0"), pad_right("a", 4.0, "xy"), pad_left("abc", 2, " ")]': ["00é", "axyx", "abc"],
    'format("%s: %d %f %.2f%% 5% %.x", [1], -2.9, 1, 0.125)': "[1]: -2 1.000000 0.12% 5% %.x",
    '[index_of("éab", "b"), index_of([1, "a"], "a"), find([1, 2], 2.0), find([], 1)]': [2, 1, 1, -1],
    '[contains("ab", ""), str_contains([[1]], [1]), contains([1], "1")]': [True, True, False],
    "[first([1, 2]), last([1, 2]), min([2, 1.5]), max_val([2, 1.5]), min(3, 4)]": [1, 2, 1.5, 2, 3],
    "[array_extract([1, 2, 3], 1, 9), array_extract([1, 2], 1, -1), reverse([1, [2]])]": [[2, 3], [], [[2], 1]],
    'unique([1, "1", 1.0, true, none, none, [1], [1.0], 2])': [1, "1", None, [1], 2],
    'unique([{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2, "b": 1}])': [{"a": 1, "b": 2}, {"a": 2, "b": 1}],
    "flatten([[1, [2]], 3, []])": [1, [2], 3],
    '[zip([1, 2, 3], ["a", "b"]), enumerate(["a"])]': [[1, "a", 2, "b"], [[0, "a"]]],
    "reduce(map_each(filter(range(6), fn(x) x % 2 end), fn(x) x * x end), 0, fn(a, b) a + b end)": 35,
    "map_each([sort(u32([2, 1])), reverse(u32([1])), unique(u32([1]))], fn(a) element_type(a) end)": ["u32"] * 3,
    "mat_transpose([1, 2, 3, 4, 5, 6], 2, 3)": [1, 4, 2, 5, 3, 6],
    "[sum([]), sum([1, 2]), sum([1, 0.5]), sum(u8([200, 200])), sum([true, true])]": [0, 3, 1.5, 400, 2],
    "[variance([5]), variance([1e9 + 4, 1e9 + 7, 1e9 + 13, 1e9 + 16]), median([3, 1, 2])]": [0.0, 30.0, 2.0],
    "[normalize([3, 4]), normalize([0]), cosine_similarity([0], [1])]": [[0.6, 0.8], [0.0], 0.0],
    "[bit_and(6, 3), bit_or(4.0, 1), bit_xor(6, 3), bit_shl(1, 4), bit_shr(-8, 1), bit_test(4, 2)]": [
        *(2, 5.0, 5, 16, -4, True)
    ],
    "[float_to_bits(-2), bits_to_float(1065353216), float_byte(1, 3)]": [float(0xC0000000), 1.0, 63.0],
    "[vec2(1, 2).y, vec3(1, 2, 3).z, vec4(1, 2, 3, 4).w]": [2.0, 3.0, 4.0],
    '[base64_encode("é!"), base64_decode("w6k"), hex_encode("é"), hex_decode("C3A9")]': ["w6kh", "é", "c3a9", "é"],
    r'[is_match("ab", "b"), regex_find("a12", "\d+"), regex_split("a, b", ",\s")]': [True, "12", ["a", "b"]],
    "json_stringify([1.0, f32(0.1), 0 / 0, vec2(1, 2), u8([1])])": '[1,0.1,null,{"x":1,"y":2},[1]]',
    'format_datetime(add_days(add_hours(timestamp("2024-02-28"), 1), 1), "%m-%d %H")': "02-29 01",
    "[diff_hours(add_minutes(0, 90), 0), diff_days(0, 43200), diff_seconds(add_seconds(1, 2), 1)]": [1.5, -0.5, 2.0],
    '[path_join("a", "b", "c.d"), file_dir("a/b.c"), file_name("a/b/"), file_ext("a.tar.gz")]': [
        *("a/b/c.d", "a", "b", "gz")
    ],
    "[gpu_fill(2, 2), gpu_range(1, 0, -0.5), gpu_range(1, 0, 1)]": [[2.0, 2.0], [1.0, 0.5], []],
    "gpu_scatter([1, 2, 3], [2, 0, 2.0], 4)": [2.0, 0.0, 3.0, 0.0],
    "[gpu_topk([1, 3, 2], 9), gpu_topk_indices([1, 3, 3], 2)]": [[3.0, 2.0, 1.0], [1.0, 2.0]],
    "[gpu_gather([5, 6], [1.0, 0]), gpu_ema([2, 4, 7], 0.5), gpu_add([], [])]": [[6.0, 5.0], [2.0, 3.0, 5.0], []],
    "[gpu_product([2, 2.5]), gpu_count([0, 1]), gpu_sum([])]": [5.0, 2.0, 0.0],
    "gpu_info().available": False,
}


@pytest.mark.parametrize("expression", CASES)
def test_values_and_their_types(evaluate, expression):
    assert repr(evaluate(expression)) == repr(CASES[expression])


FAULTS = {
    **{f"{name}([])": "empty" for name in ("first", "last", "min", "max_val", "mean", "median", "stddev", "gpu_min")},
    'sum([1, "2"])': "got string",
    'gpu_sum(["2"])': "got string",
    'sort([1, "a"])': "string",
    "contains(1, 1)": "expected string or array",
    'format("%d %d", 1)': "no value is left",
    'format("%5q", 1)': "got 1 values",
    "dot([1], [1, 2])": "differ in length",
    "gpu_add([1], [1, 2])": "differ in length",
    "gpu_gather([1], [1])": "out of bounds",
    "gpu_matmul([1], [1], 2, 1, 1)": "not a 2 by 1 matrix",
    "quantile([1], 2)": "from 0 to 1",
    'json_parse_array("{}")': "expected array",
    "json_stringify(cycle)": "cyclic",
}


@pytest.mark.parametrize("expression", FAULTS)
def test_faults(evaluate, expression):
    with pytest.raises(FlowFault, match=FAULTS[expression]):
        evaluate(expression, setup="let cycle = []  push(cycle, cycle)")


@pytest.mark.parametrize("size", [0, 1, 7, 100])
def test_sorts_are_stable(evaluate, size):
    rng = random.Random(size)
    rows = [[rng.randrange(9), rng.randrange(9) / 2, rng.choice("abé"), i] for i in range(size)]
    for column in range(3):
        by_key, by_comparator, keys = evaluate(
            "[sort_by(rows, key), sort_by(rows, fn(a, b) compare(a[i], b[i]) end), sort(map_each(rows, key))]",
            setup="fn key(row) return row[i] end",
            rows=rows,
            i=column,
        )
        assert by_key == by_comparator == sorted(rows, key=lambda row: row[column])
        assert keys == sorted(row[column] for row in rows)
    assert evaluate("sort(rows)", rows=rows) == sorted(rows)


@pytest.mark.parametrize("size", [2, 9, 600])
def test_statistics(evaluate, size):
    a, b = np.random.default_rng(size).normal(size=(2, size))
    expected = {
        "mean(a)": a.mean(),
        "median(a)": np.median(a),
        "quantile(a, 0.3)": np.quantile(a, 0.3),
        "quantile(a, 1)": a.max(),
        "stddev(a)": a.std(ddof=1),
        "correlation(a, b)": statistics.correlation(a, b),
        "cosine_similarity(a, b)": a @ b / math.hypot(*a) / math.hypot(*b),
    }
    assert evaluate(f"[{', '.join(expected)}]", a=a.tolist(), b=b.tolist()) == pytest.approx(list(expected.values()))


def test_gpu_functions(evaluate):
    a, b = np.random.default_rng(0).uniform(0.1, 9, (2, 300)).astype(np.float32)
    wide = a.astype(float)
    expected = {
        **{f"{name}(a)": getattr(np, name)(wide) for name in "abs sqrt exp log sin cos floor ceil round".split()},  # noqa: SIM905
        **{f"{name}(a)": getattr(np, name)(wide) for name in ("sort", "cumsum", "sum", "min", "max", "mean")},
        "add(a, b)": a + b,
        "sub(a, b)": a - b,
        "mul(a, b)": a * b,
        "div(a, b)": a / b,
        "negate(a)": -a,
        "scale(a, 3)": a * 3,
        "pow(a, 1.5)": wide**1.5,
        "clamp(a, 2, 3)": a.clip(2, 3),
        "reverse(a)": a[::-1],
        "variance(a)": wide.var(),
        "stddev(a)": wide.std(),
        "dot(a, b)": wide @ b,
        "concat(a, b)": [*a, *b],
        "where(gpu_floor(a), a, b)": np.where(a >= 1, a, b),
        "matmul(a, b, 20, 20, 15)": (wide.reshape(20, 15) @ b.reshape(15, 20)).ravel(),
    }
    results = evaluate(f"[{', '.join('gpu_' + call for call in expected)}]", a=a.tolist(), b=b.tolist())
    for call, result in zip(expected, results, strict=True):
        assert result == np.float32(expected[call]).tolist(), call


def test_random_numbers_fill_their_range(evaluate):
    for draws in evaluate("[map_each(range(2000), fn(i) random() * 2 + 3 end), gpu_random(2000, 3, 5)]"):
        counts, _ = np.histogram(draws, bins=4, range=(3, 5))
        assert counts.sum() == 2000 and counts.min() > 350 and max(draws) < 5


def test_json_matches_python(evaluate):
    value = {"a": [1, -2.5, None, True, {}], 'é"\\\n\x01': [[]], "": "x"}
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    assert evaluate("[json_stringify(value), json_parse(text)]", value=value, text=text) == [text, value]


def test_files(evaluate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    setup = r"""
    write_file("text", "a\n")  append_file("text", "b")
    write_bytes("bytes", [200, 456, -1.0])
    write_csv("table", [vec2(1, 2.5)])
    save_data("data", {"k": [1, "a"]})
    gpu_save_csv([0.1, 2], "column")  gpu_save_binary([0.5, -3], "floats")
    """
    expected = {
        'read_lines("text")': ["a", "b"],
        'read_bytes("bytes")[0] + read_bytes("bytes")[1] + read_bytes("bytes")[2]': 655,
        'read_csv("table")': [{"x": 1, "y": 2.5}],
        'load_data("data")': {"k": [1, "a"]},
        '[read_file("column"), gpu_load_csv("column")]': ["0.1\n2\n", [float(np.float32(0.1)), 2]],
        'gpu_load_binary("floats")': [0.5, -3],
        '[file_exists("no"), is_file("text"), is_directory("."), is_symlink("text")]': [False, True, True, False],
        '[file_size("text"), list_dir(".")[0], walk_dir(".")[0]]': [3, "bytes", "./bytes"],
        'canonicalize_path("text")': str(tmp_path.resolve() / "text"),
    }
    assert evaluate(f"[{', '.join(expected)}]", setup=setup, grants=["read", "write"]) == list(expected.values())
    assert (tmp_path / "floats").read_bytes() == struct.pack("<2f", 0.5, -3)


def test_process(evaluate):
    results = evaluate('[exec("echo", "a b", "$c"), argc(), args(0), args(1)]', grants=["exec"], args=["x"])
    assert results == [{"status": 0, "output": "a b $c\n", "ok": True, "error": ""}, 1, "x", ""]
    response = evaluate('http_get("not a url")')
    assert (response["status"], response["ok"]) == (0, False)
