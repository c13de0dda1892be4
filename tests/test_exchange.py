"""The bulk path between a program and the host's services."""

import numpy as np
import pytest
from stdlib_harness import loaded

from bootstrap.errors import FlowFault
from octoflow.permissions import Permissions
from octoflow.services import Bridge, Handle


def printed(source, bridge):
    written = []
    with loaded(source, bridge, written.append) as (machine, unit):
        machine.run(unit, timeout=120)
    return b"".join(written).decode().splitlines()


def offering(**services):
    return Bridge(Permissions(), [], services)


def test_buffers_of_every_type_and_shape_go_there_and_back():
    cube = np.arange(24).reshape(2, 3, 4)
    sent = [cube.astype(code) for code in "?BiIqlQfd"] + [cube[:, ::-1, 1].T, np.zeros(0), np.zeros((0, 3)), cube[0, 0]]
    received = []
    bridge = offering(
        give=lambda: {"arrays": tuple(sent), "count": np.int64(7)},
        take=lambda arrays: received.extend(np.array(view) for view in arrays),
    )
    source = """
    let given = host_exchange("give", [])
    print([given.count, given.arrays[8][1, 2, 3], element_type(given.arrays[7]), given.arrays[9]])
    host_exchange("take", [given.arrays])
    """
    assert printed(source, bridge) == ["[7, 23, f32, [[9, 21], [5, 17], [1, 13]]]"]
    for back, original in zip(received, sent, strict=True):
        np.testing.assert_array_equal(back, original, strict=True)


def test_what_is_not_packed_crosses_as_usual():
    source = 'print(host_exchange("kinds", [["a", 1], array_new(100000, 1.5), "text"]))'
    bridge = offering(kinds=lambda mixed, big, text: [mixed, big.readonly, sum(big), text])
    assert printed(source, bridge) == ["[[a, 1], true, 150000, text]"]


def test_an_element_type_that_no_array_has_is_an_error():
    with pytest.raises(FlowFault, match="no array has 1 axes and the element format 'h'"):
        printed('host_exchange("give", [])', offering(give=lambda: np.zeros(2, np.int16)))


def test_a_handle_is_closed_when_it_is_lost_or_the_run_ends():
    still_open = set()

    class File(Handle):
        def __init__(self):
            still_open.add(self)

        def close(self):
            still_open.discard(self)

    bridge = offering(open=lambda: bridge.hold(File()), count=lambda: len(still_open))
    source = """
    let kept = map_each(range(200), fn(i) host_handle(host_exchange("open", [])) end)
    for i in range(2000)
      host_handle(host_exchange("open", []))
    end
    print(host_call("count", []) - len(kept))
    """
    assert 0 <= int(printed(source, bridge)[0]) < 100
    assert not still_open
