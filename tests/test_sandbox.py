"""Programs reach the library only through functions that check what they are given."""

import re
from pathlib import Path

import pytest
from stdlib_harness import STDLIB, evaluate

from bootstrap.errors import FlowFault
from octoflow.compiler import CompileError, Request
from octoflow.compiler.search import is_hidden

INTERNAL = """accumulate apply_stage run_temporal kernel_types mapped_by_kernel reduced_by_kernel each_part call_with
fused_summary pending_replay fused_lane_folds register_parts has_parts random_bits""".split()  # noqa: SIM905
# The unchecked functions that programs can see. They touch no array.
ARITHMETIC = {"block_start", "lane_start", "lane_rows", "lane_extra"}
PHOTO = "let photo = image(reshape(array_new(48, 0.5), [4, 4, 3]))\n"


def refusal(compiler, source):
    with pytest.raises(CompileError) as caught:
        compiler.unit(Request("main.flow", text=source))
    return str(caught.value)


@pytest.mark.parametrize(
    "name", ["stdlib/tables/folds", "dataflow/kernels", "parallel/effects", "parallel/../runtime/pipelines"]
)
def test_an_internal_module_cannot_be_used(compiler, name):
    assert "module" in refusal(compiler, f'use "{name}"')
    assert "module" in refusal(compiler, f'use "{STDLIB.resolve() / name.removeprefix("stdlib/")}"')


@pytest.mark.parametrize("name", ["launch_library_source", "run_replay", "recurrence.flat", "table_of", "order_gpu"])
def test_public_modules_do_not_pass_on_internal_names(compiler, name):
    assert "there is no" in refusal(compiler, f"use parallel use query use gpu\n{name}([1])")


@pytest.mark.parametrize("name", INTERNAL)
def test_an_internal_builtin_is_neither_called_nor_suggested(compiler, name):
    assert f"there is no function named `{name}`" in refusal(compiler, f"{name}(1)")
    assert f"`{name}`" not in refusal(compiler, f"{name}s(1)")


def test_no_public_function_is_unchecked_with_an_array():
    for path in map(Path.resolve, STDLIB.rglob("*.flow")):
        if not is_hidden(str(path)):
            for attributes, name in re.findall(r"^(@.*@?unchecked.*)\s+(?:fn|kernel) (\w+)", path.read_text(), re.M):
                assert "@private" in attributes or name in ARITHMETIC, f"{path}: {name}"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("photo.width = 9", "cannot be changed"),
        ("truncate(photo.colors[0], 1)", "no field colors"),
        ("set_width(blur(photo, 1))", "cannot be changed"),
        ('let t = table({"x": [1]}) |> head(1)  print(t.columns)', "column"),
        ('host_call("gpu", ["memory"])', "the library's own"),
        ('host_exchange("g" + "pu", ["memory"])', "the library's own"),
    ],
)
def test_what_the_library_relies_on_cannot_be_changed(compiler, statement, message):
    with pytest.raises(FlowFault, match=message):
        evaluate("0", setup=f"use query\nfn set_width(x) x.width = 9 end\n{PHOTO}{statement}", native=True)


def test_the_fields_of_an_image_or_a_table_are_not_given_away(compiler):
    values = 'map_each([photo, table({"x": [1]})], fn(r) unique(map_values(record_fields(r))) end)'
    assert evaluate(values, setup=PHOTO, native=True) == [[None], [None]]


def test_a_lent_column_that_is_cut_short_is_an_error(compiler):
    setup = 'let t = table({"k": range(9000) % 3, "x": range(9000)})  truncate(t.x, 1)'
    with pytest.raises(FlowFault, match=r"length|rows"):
        evaluate("len(t |> group_by(k) |> agg(sum(x)))", setup=setup, native=True)


def test_a_table_shares_no_array_with_a_program(compiler):
    setup = """use query
    let given = compute(range(9000))
    let t = table({"x": given, "y": float(given)})
    t.z = given
    let found = query("select * from t", {"t": t})
    for values in [given, found.x, found.y, found.z] truncate(values, 1) end
    """
    assert evaluate("[len(t.x), len(t.y), len(t.z)]", setup=setup, native=True) == [9000] * 3


def test_a_look_up_table_is_closed(compiler, tmp_path):
    (tmp_path / "a.cube").write_text("LUT_1D_SIZE 2\n0 0 0\n1 1 1\n")
    setup = f'let lut = load_lut("{tmp_path / "a.cube"}")'
    found = evaluate("[str(lut), lut == clone(lut), try(lut.luts).error]", setup=setup, native=True, grants=["read"])
    assert found == ["lut(2)", True, "what load_lut gives can only be passed to color_grade"]


@pytest.mark.parametrize("sizes", ["-300, -300, -300", "600, 300, 300", "1 << 62, 1 << 62, 4", "0, 90000, 90000"])
def test_a_product_s_sizes_are_checked(compiler, sizes):
    assert evaluate(f"try(gpu_matmul(a, a, {sizes})).ok", setup="let a = f32(range(90000))", native=True) is False
