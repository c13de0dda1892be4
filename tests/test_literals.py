"""The compiler reads a float literal to the same bits as Python's `float`."""

import math
import random
import struct
from decimal import Decimal, localcontext

EDGES = """0.0 0e99999999999999999999 1e-99999999999999999999 1e99999999999999999999 0.1 1. 1e23 9007199254740993.0
4.9e-324 2.4703282292062327e-324 2.4703282292062328e-324 2.2250738585072011e-308 2.2250738585072014e-308 1E+2
1.7976931348623157e308 1.7976931348623158e308 1.7976931348623159e308 9.9e308 1e309 123456789012345.6 99999999999999.
0.000000000000001 00012.5e-0001"""


def spellings(chooser):
    yield from EDGES.split()
    yield "1" + "0" * 900 + ".5e-890"
    yield "0." + "0" * 900 + "25e905"
    yield "9" * 2000 + ".0e-2323"
    for _ in range(150):
        value = struct.unpack("d", struct.pack("q", chooser.getrandbits(chooser.choice([20, 53, 62, 62]))))[0]
        value *= chooser.choice([1, 1e300])
        with localcontext(prec=2000):
            tie, _, exponent = f"{(Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2:e}".partition("e")
        yield from (repr(value), f"{tie}e{exponent}", f"{tie}{'0' * chooser.randrange(900)}1e{exponent}")
        yield f"{chooser.random() * 10 ** chooser.randrange(17):.{chooser.randint(1, 17)}f}"


def test_a_float_literal_is_the_nearest_float(octoflow):
    texts = list(spellings(random.Random(1)))
    source = f"for value in [{', '.join(texts)}]\n  print(float_bits(value))\nend\n"
    expected = [str(struct.unpack("Q", struct.pack("d", float(text)))[0]) for text in texts]
    status, output, errors = octoflow("main.flow", source=source)
    assert (status, errors) == (0, "")
    assert dict(zip(texts, output.split(), strict=True)) == dict(zip(texts, expected, strict=True))
