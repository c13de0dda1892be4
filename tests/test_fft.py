"""The fft module, against NumPy."""

import numpy as np
import pytest
from module_harness import both_ways, check_errors, check_values
from numerics_harness import assert_near, module
from stdlib_harness import evaluate

LENGTHS = [*range(1, 70), 97, 121, 360, 625, 961, 1000, 1024, 2 * 1009, 3**7, 4096, 30030, 65537, 2**17]


@pytest.fixture(scope="module")
def ours():
    pairs = {f"{name}(re, im)": f"{name}(Complex(re, im))" for name in ("fft", "ifft", "fft2", "ifft2")}
    pairs["irfft(re, im, n)"] = "irfft(Complex(re, im), n)"
    return module("fft", "rfft(x) convolve(a, b, mode) fft_frequencies(n, d) rfft_frequencies(n, d)", pairs)


def joined(parts):
    return parts.re + 1j * parts.im


def test_every_length(ours):
    rng = np.random.default_rng(1)
    for n in LENGTHS:
        re, im = rng.normal(size=(2, n))
        assert_near(joined(ours.fft(re, im)), np.fft.fft(re + 1j * im), 3e-15)
        assert_near(joined(ours.ifft(re, im)), np.fft.ifft(re + 1j * im), 3e-15)
        assert_near(joined(ours.rfft(re)), np.fft.rfft(re), 3e-15)
        half = slice(n // 2 + 1)
        assert_near(ours.irfft(re[half], im[half], n), np.fft.irfft((re + 1j * im)[half], n), 3e-15)
        assert_near(ours.fft_frequencies(n, 0.1), np.fft.fftfreq(n, 0.1))
        assert_near(ours.rfft_frequencies(n, 0.1), np.fft.rfftfreq(n, 0.1))


def test_planes(ours):
    rng = np.random.default_rng(2)
    for shape in [(1, 1), (1, 9), (8, 1), (6, 10), (37, 41), (64, 48), (15, 74)]:
        re, im = rng.normal(size=(2, *shape))
        assert_near(joined(ours.fft2(re, im)), np.fft.fft2(re + 1j * im), 3e-15)
        assert_near(joined(ours.ifft2(re, im)), np.fft.ifft2(re + 1j * im), 3e-15)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolution(ours, mode):
    rng = np.random.default_rng(3)
    for lengths in [(1, 1), (5, 2), (3, 10), (4, 4), (1000, 128), (129, 129), (130, 5001), (777, 400)]:
        a, b = (rng.integers(-99, 99, n) for n in lengths)
        assert_near(ours.convolve(a, b, mode), np.convolve(a, b, mode), 1e-14 * (min(lengths) > 128))


@both_ways
def test_what_programs_pass(native):
    expected = {
        "str(fft([1, 2, 3, 4]))": "Complex([10, -2, -2, -2], [0, 2, 0, -2])",
        "str(fft2([[1, 2], [3, 4]]).re)": "[[10, -2], [-4, 0]]",
        "irfft(rfft(u8([1, 2, 3, 4])), 4)": [1, 2, 3, 4],
        "magnitudes(Complex([3 * pow(2, 900), 0], [4 * pow(2, 900), 0]))": [5 * 2.0**900, 0],
        "phases(Complex([0, -1], [1, 0]))": [np.pi / 2, np.pi],
    }
    check_values("use fft", expected, native)


def test_errors():
    patterns = {
        "fft([])": "fft's input is empty",
        "fft([[1, 2]])": "must be a flat array",
        "rfft([1, 0 / 0])": "NaN at index 1",
        "ifft(Complex([1, 2], [1]))": "2 real parts but 1 imaginary",
        "fft2(Complex([[1, 2]], [[1], [2]]))": "1 by 2 real parts but 2 by 1",
        "fft2([1, 2])": "two axes",
        "irfft([1, 2, 3], 7)": "from 4 or 5 numbers but not from 7",
        'convolve([1], [1], "wrap")': 'no mode "wrap"',
        "fft_frequencies(4, 0)": "spacing",
    }
    check_errors("use fft", patterns)


def test_the_same_bits_on_a_device(system_lavapipe):
    setup = """use fft  use random  let g = generator(1)
        fn some(size)  return random_normals(g, size)  end
        fn parts(x)  return [x.re, x.im]  end"""
    work = """[parts(fft(some(840))), parts(ifft(some(101))), parts(fft2(some([37, 12]))), irfft(rfft(some(33)), 33),
        convolve(some(300), some(200)), convolve(some(30), some(7))]"""
    np.testing.assert_equal(*(evaluate(work, setup=setup, native=True, device=device) for device in ("cpu", "gpu")))
