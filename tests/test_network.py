"""stdlib/network.flow, against the same network as a dense matrix in NumPy."""

from itertools import pairwise

import numpy as np
import pytest
from conftest import ROOT
from generated_kernels import answers, on_both_devices
from stdlib_harness import evaluate

pytestmark = pytest.mark.usefixtures("lavapipe")

LAYERS = [5, 6, 4, 3]
STARTS = np.cumsum([1, *LAYERS])
INPUTS = np.random.default_rng(0).normal(size=(40, LAYERS[0]))
LABELS = INPUTS[:, :3].argmax(axis=1)
SETUP = f"""use "network"
let examples = Examples({INPUTS.ravel().tolist()}, {LABELS.tolist()})
let network = new_network({LAYERS}, 45)
"""


def matrix_of(sources, targets, weights):
    matrix = np.zeros((STARTS[-1], STARTS[-1]), complex)
    matrix[sources, targets] = weights
    return matrix


def scores(matrix):
    values = np.c_[np.ones(len(INPUTS)), INPUTS]
    for start, stop in pairwise(STARTS[1:]):
        sums = values @ matrix[:start, start:stop]
        values = np.c_[values, sums * (sums.real > 0)]
    return sums


def loss(matrix):
    outputs = scores(matrix)
    return np.mean(np.log(np.exp(outputs).sum(axis=1)) - outputs[np.arange(len(LABELS)), LABELS])


def slope(matrix, source, target):
    """By a complex step, which is exact to rounding and shares nothing with backpropagation."""
    nudged = matrix.copy()
    nudged[source, target] += 1e-30j
    return loss(nudged).imag * 1e30


@on_both_devices
def test_gradients_classes_and_rewiring_agree_with_numpy(octoflow, device):
    source = """fn state() return [network.topology.sources, network.topology.targets, network.weights] end
    for round in range(3)
      train(network, examples, batch=16)
      answer([state(), gradient(network, examples), classify(network, examples.inputs), network.compilations])
      rewire(network, examples, 0.2)
      answer(state())
    end"""
    found = answers(octoflow, SETUP + source, device)
    layer_of = np.searchsorted(STARTS, np.arange(STARTS[-1]), side="right")
    allowed = {(a, b) for a in range(1, STARTS[-1]) for b in range(STARTS[-1]) if layer_of[a] < layer_of[b]}
    for topology, (state, gradient, classes, compilations) in enumerate(found[::2]):
        matrix, before = matrix_of(*state), list(zip(*state[:2], strict=True))
        np.testing.assert_allclose(gradient, [slope(matrix, *pair) for pair in before], rtol=1e-9, atol=1e-14)
        assert classes == scores(matrix).real.argmax(axis=1).tolist()
        assert compilations == topology + 1

        sources, targets, weights = found[2 * topology + 1]
        after = dict(zip(zip(sources, targets, strict=True), weights, strict=True))
        weakest = sorted((pair for pair in before if pair[0]), key=lambda pair: abs(matrix[pair]))[:9]
        steepest = sorted(allowed - set(before), key=lambda pair: -abs(slope(matrix, *pair)))[:9]
        assert after == {pair: matrix[pair].real for pair in {*before, *steepest} - set(weakest)}


def test_training_takes_adams_steps(octoflow):
    source = """answer([network.topology.sources, network.topology.targets, network.weights])
    answer(map_each(range(3), fn(step) train(network, examples, 0.01, batch=40) end))
    answer(network.weights)"""
    (sources, targets, weights), losses, trained = answers(octoflow, SETUP + source)
    mean = square = 0
    for step in (1, 2, 3):
        matrix = matrix_of(sources, targets, weights)
        assert losses[step - 1] == pytest.approx(loss(matrix).real, rel=1e-9)
        gradient = np.array([slope(matrix, *pair) for pair in zip(sources, targets, strict=True)])
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        weights = weights - 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    np.testing.assert_allclose(trained, weights, rtol=1e-7, atol=1e-9)


def test_rewiring_reads_held_out_digits_better_than_fixed_wiring(octoflow):
    status, output, _ = octoflow(ROOT / "examples/network.flow", "--device", "cpu", "--", 8)
    rewired, fixed = (float(line.split(": ")[1].split("%")[0]) for line in output.splitlines()[-2:])
    assert status == 0
    assert rewired > 85
    assert rewired > fixed + 5


def test_pruning_and_growing_stop_at_none_and_at_all(compiler):
    setup = """prune(network, 1000)
    let bare = [connection_count(network), unique(classify(network, examples.inputs)), classify(network, [])]
    grow(network, examples, 1000)"""
    assert evaluate("[bare, connection_count(network)]", setup=SETUP + setup, native=True) == [
        [0, [0], []],
        5 * 6 + 11 * 4 + 15 * 3,
    ]


def test_mistakes_are_named(compiler):
    mistakes = {
        "new_network([3], 0)": "two layers or more",
        "new_network([3, 2], 7)": "room for 0 to 6",
        "train(network, Examples([], []))": "no examples",
        "train(network, Examples([1.0], [0]))": "need 5 inputs, not 1",
        "train(network, Examples(array_new(5, 0.0), [3]))": "from 0 to 2",
        "classify(network, [1.0])": "rows of 5",
        "rewire(network, examples, 2)": "from 0 to 1",
    }
    errors = evaluate(f"[{', '.join(f'try({call}).error' for call in mistakes)}]", setup=SETUP, native=True)
    for message, error in zip(mistakes.values(), errors, strict=True):
        assert message in error
