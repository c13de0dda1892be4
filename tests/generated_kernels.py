"""What the tests of the libraries that generate kernels share."""

import json

import pytest

on_both_devices = pytest.mark.parametrize("device", ["cpu", "gpu"])


def answers(octoflow, source, device="cpu"):
    """What the program passes to `answer`. On the GPU, which is lavapipe, no launch may fall back."""
    source = f"fn answer(value) print(json_stringify(value)) end\n{source}"
    status, output, errors = octoflow("main.flow", "--device", device, "--stats", "stats.json", source=source)
    assert (status, errors) == (0, ""), errors
    statistics = json.loads((octoflow.folder / "stats.json").read_text())
    assert statistics["fallbacks"] == 0
    assert (statistics["dispatches"] > 0) == (device == "gpu")
    return [json.loads(line) for line in output.splitlines()]
