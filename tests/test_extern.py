"""`extern` functions, against Python's own math, zlib and os."""

import math
import os
import zlib

import numpy as np
from module_harness import both_ways, check_errors, check_values
from stdlib_harness import evaluate

DECLARED = r"""
use ffi
extern "libm" {
  fn erf(x: f64) -> f64
  fn ldexp(x: f64,  // a comment: with (words) -> "\n
    exponent: i32) -> f64
  fn powf(x: f32, y: f32) -> f32
  fn modf(x: f64, whole: ptr) -> f64
  fn absent() -> i32
  fn cbrt(x: double) -> double
}
extern "c" {
  fn getpid() -> i32  fn atoi(text: ptr) -> i32  fn labs(n: i64) -> i64  fn htonl(n: u32) -> u32
  fn strlen(text: ptr) -> u64  fn strtoull(text: ptr, stop: ptr, base: i32) -> u64  fn strerror(n: i32) -> ptr
  fn malloc(size: u64) -> handle  fn free(block: handle)  fn memcpy(to: ptr, from: ptr, size: u64)
  fn getenv(name: ptr) -> ptr
}
extern "libz.so.1" {
  fn compress(to: ptr, to_size: ptr, from: ptr, size: u64) -> i32
  fn uncompress(to: ptr, to_size: ptr, from: ptr, size: u64) -> i32
  fn adler32(start: u64, data: ptr, size: u32) -> u64
}
extern "libnowhere" { fn lost() }
extern "./nowhere.so" { fn mislaid() }
fn copied(to, from, size)  memcpy(to, from, size)  return to  end
"""


@both_ways
def test_scalars_strings_and_handles(native):
    setup = DECLARED + 'let block = malloc(8)  memcpy(block, "né", 4)  let whole = [0.0]'
    expected = {
        "erf(0.5)": math.erf(0.5),
        "ldexp(exponent=-3, x=3)": 0.375,
        "ldexp(1, 4.0)": 16,
        "powf(1.1, 2)": float(np.float32(1.1) ** 2),
        "[modf(2.25, whole), whole[0]]": [0.25, 2],
        "map_each([0, 1], erf)": [0, math.erf(1)],
        "reduce([1, 2], 1, ldexp)": 8,
        "getpid()": os.getpid(),
        'atoi("-12")': -12,
        "labs(-9007199254740993)": 2**53 + 1,
        "htonl(255)": 255 << 24,
        '[strlen("héllo"), strlen("")]': [6, 0],
        'strtoull("18446744073709551615", none, 10)': 2**64 - 1,
        "c_string(strerror(13))": os.strerror(13),
        'getenv("no such variable")': 0,
        "[c_string(block), c_bytes(block, 2), free(block)]": ["né", b"n\xc3", None],
        "copied([0, 0, 3], [-1, 2], 16)": [-1, 2, 3],
        "copied(f32([0, 0]), f32([1.5, 2]), 8)": [1.5, 2],
        "copied([], [], 0)": [],
    }
    check_values(setup, expected, native, grants=["ffi"])


@both_ways
def test_zlib(native):
    data = bytes(np.random.default_rng(1).integers(0, 4, 70000, np.uint8))
    setup = """
        let packed = array_new(80000, u8(0))  let size = [u64(80000)]
        let unpacked = array_new(70000, u8(0))
        let statuses = [compress(packed, size, data, len(data)), uncompress(unpacked, [70000], theirs, len(theirs))]"""
    statuses, packed, unpacked, check = evaluate(
        "[statuses, slice(packed, 0, size[0]), unpacked, adler32(1, data, len(data))]",
        setup=DECLARED + setup,
        native=native,
        grants=["ffi=libz.so.1"],
        data=data,
        theirs=zlib.compress(data),
    )
    assert (statuses, zlib.decompress(packed), unpacked, check) == ([0, 0], data, data, zlib.adler32(data))


def test_an_array_that_is_pending_or_on_a_device(system_lavapipe):
    setup = """
        kernel twice(a: [float]) -> float  return 2 * a[thread_id()]  end
        let xs = twice(float(range(300000)))
        let earlier = xs + 1
        memcpy(xs, xs * 0 + 7, 16)"""
    expected = {"slice(twice(xs), 0, 3)": [14, 14, 8], "slice(earlier, 0, 3)": [1, 3, 5]}
    for device in ("cpu", "gpu"):
        check_values(DECLARED + setup, expected, grants=["ffi"], device=device)


def test_a_call_for_each_row_of_a_table():
    check_values(DECLARED, {'derive(table({"n": [1, 3]}), x = ldexp(1, n)).x': [2, 8]}, grants=["ffi"])


@both_ways
def test_mistakes(native):
    patterns = {
        "absent()": "the library libm has no function named absent",
        "lost()": 'no library named "libnowhere"',
        "mislaid()": "cannot load the library ./nowhere.so",
        "cbrt(1)": "double is not an extern type",
        'erf("1")': "erf: x must be a number, but got string",
        "erf(none)": "but got none",
        "ldexp(1, 1.5)": "exponent must be a whole number that fits i32, but got 1.5",
        "ldexp(1, 2147483648)": "fits i32",
        "ldexp(1, 0 / 0)": "fits i32",
        "htonl(-1)": "fits u32",
        "malloc(-1)": "fits u64",
        "labs(u64(-1))": "fits i64",
        r'strlen("a\0b")': "without NUL",
        'strlen([1, "a"])': "of one type.*got array",
        "strlen({})": "got map",
        "free(1.5)": "a handle or none",
        'free("a")': "a handle or none",
        "c_string(0)": "null",
    }
    check_errors(DECLARED, patterns, native, grants=["ffi"])


@both_ways
def test_permission(native):
    check_errors(DECLARED, {"erf(1)": "libm needs --allow-ffi", "c_string(8)": "needs --allow-ffi"}, native)
    check_errors(DECLARED, {"erf(1)": "^$", "getpid()": "c is not covered"}, native, grants=["ffi=libm"])
