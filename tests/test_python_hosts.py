"""The Python API under threads, signals, forks, Dask and Jupyter."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import octoflow

ROOT = Path(__file__).parent.parent
SOURCE = """
var calls = 0
fn count() calls += 1 return calls end
fn depth(n) return if n == 0 then 0 else 1 + depth(n - 1) end end
fn spin(flags) while flags[1] == 0  flags[0] += 1  end  return 7 end
fn forever(n) print("started") while true  n = n ^ 1  end end
fn nap() sleep(60000) end
fn fill(a, v) for i in range(len(a))  a[i] = v  end end
kernel twice(a) return 2 * a[thread_id()] end
kernel stuck(a) while a[0] == 0  end end
"""


def run_script(body):
    script = f"import octoflow, numpy as np\nm = octoflow.compile({SOURCE!r}, device='cpu')\n{textwrap.dedent(body)}"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture(scope="module")
def m():
    with octoflow.compile(SOURCE, device="cpu") as module:
        yield module


def test_a_call_releases_the_gil(m):
    flags = octoflow.empty(2, "int64")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(m.spin, flags)
        while not flags[0] and not call.done():
            time.sleep(0.001)
        flags[1] = 1  # the call ends only if Python runs meanwhile
        assert call.result() == 7


def test_threads_take_turns(m):
    def work(seed):
        values = np.full(100, seed)
        return [(m.count(), int(m.twice(values)[0]) - 2 * seed) for _ in range(100)]

    first = m.count()
    with ThreadPoolExecutor(4) as pool:
        results = sorted(pair for pairs in pool.map(work, range(4)) for pair in pairs)
    assert results == [(first + 1 + index, 0) for index in range(400)]


def test_deep_recursion(m):
    assert m.depth(150_000) == 150_000
    with pytest.raises(octoflow.FlowError, match="stack overflow"):
        m.depth(10**9)
    assert m.depth(3) == 3


def test_a_module_that_is_let_go_of_ends_its_threads():
    before = set(threading.enumerate())
    module = octoflow.compile(SOURCE)
    assert module.count() == 1
    (thread,) = set(threading.enumerate()) - before
    del module
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


def test_ctrl_c_stops_a_call_and_the_module_lives_on():
    output = run_script("""
        import os, signal, threading
        m.count()
        for call in (lambda: m.forever(0), lambda: m.forever(0), m.nap, lambda: m.stuck(np.zeros(999))):
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call()
            except KeyboardInterrupt:
                print(m.count())
    """)
    assert output.replace("started\n", "") == "2\n3\n4\n5\n"


def test_process_pools():
    output = run_script("""
        import multiprocessing
        scratch = octoflow.empty(4)
        m.fill(scratch, 1.0)
        m.count(), m.twice(np.ones(500_000))
        def work(n):
            m.fill(scratch, float(n))
            return m.count() > 1, scratch.sum(), m.twice(np.full(500_000, n))[-1], m.depth(100_000)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(work, range(4)) == [(True, 4 * n, 2 * n, 100_000) for n in range(4)]
            print(pool.map(m.depth, [1, 2]))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(m.count), pool.apply(m.count))
        print(scratch.tolist(), m.count())
    """)
    assert output == "[1, 2]\n1 2\n[1.0, 1.0, 1.0, 1.0] 2\n"


def test_the_dask_example_on_a_local_cluster():
    command = [sys.executable, ROOT / "examples" / "on_dask.py"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, text=True, timeout=200)
    inside = sum(
        int((np.square(np.random.default_rng(seed).random((250_000, 2))).sum(axis=1) <= 1).sum()) for seed in range(8)
    )
    assert output == f"pi is about {4 * inside / 2_000_000}\n"


def test_the_cell_magic_in_a_jupyter_kernel(tmp_path):
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(env=os.environ | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(tmp_path)})
    client = manager.client()

    def cell(code, on_output=lambda: None):
        shown = []

        def note(message):
            if message["msg_type"] == "stream":
                shown.append(message["content"]["text"])
                on_output()

        reply = client.execute_interactive(code, output_hook=note, timeout=100, stop_on_error=False)["content"]
        return "".join(shown) + (f"{reply['ename']}: {reply['evalue']}" if reply["status"] == "error" else "")

    try:
        client.start_channels()
        client.wait_for_ready(100)
        assert cell("%load_ext octoflow") == ""
        assert cell(f'%%flow\n{SOURCE}\nprint("loaded")') == "loaded\n"
        assert cell("print(twice([1, 2]), count())") == "[2 4] 1\n"
        assert cell("forever(0)", manager.interrupt_kernel) == "started\nKeyboardInterrupt: "
        assert cell("%%flow other --device cpu\nfn count() return 40 end") == ""
        assert cell("print(other.count() + count())") == "42\n"
        assert cell("%%flow\nprint(totl)").startswith("FlowError: <string>.flow:2:7: error[unknown-variable]")
        assert "unrecognized arguments: --fast" in cell("%%flow --fast\nprint(1)")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
