"""Makes random inputs, checks what OctoFlow does with each, and shrinks those that go wrong: `python -m fuzz`."""

import sys

from parity.programs import ROOT

sys.path.append(str(ROOT / "tests"))  # for the generators that the tests use too
