"""The general-purpose modules beside the same work in Python: sqlite3, datetime, NumPy, hashlib, ctypes and Tornado."""

import json
import math
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from benchmarks.measure import PROGRAMS, ROOT, NotMeasured, Row, Settings, milliseconds, python

_ITEMS = 200_000
_OURS = ("-m", "loader", PROGRAMS / "library" / "work.flow", "--device", "cpu", "--allow-ffi", "--allow-net=127.0.0.1")
_SIDES = ((*_OURS, "--"), (PROGRAMS / "library" / "work.py",))


@contextmanager
def _serving(side: tuple[object, ...]) -> Iterator[int]:
    command = [sys.executable, *map(str, side), "0", "0", "serve"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not server.stdout or not (port := server.stdout.readline()):
                raise NotMeasured("a server did not start; install the `benchmarks` extra")
            yield int(port)
        finally:
            server.kill()


def _answering(port: int, requests: int) -> tuple[float, bytes]:
    with closing(HTTPConnection("127.0.0.1", port)) as client:
        start = time.perf_counter()
        for number in range(requests):
            client.request("GET", f"/items/{number}")
            body = client.getresponse().read()
        return time.perf_counter() - start, body


def _row(title: str, our_time: float, ours: object, peer_time: float, peer: object) -> Row:
    is_close = isinstance(ours, int | float) and isinstance(peer, float) and math.isclose(ours, peer, rel_tol=1e-9)
    if ours != peer and not is_close:
        raise NotMeasured(f"{title} gives {ours!r}, but Python gives {peer!r}")
    times = milliseconds(our_time), f"Python {milliseconds(peer_time)}"
    return Row(title, *times, f"{peer_time / our_time:.2f}x", "0.5x", our_time <= 2 * peer_time)


def library(settings: Settings) -> Iterator[Row]:
    items = max(round(_ITEMS * settings.scale), 100)
    with _serving(_SIDES[0]) as our_port, _serving(_SIDES[1]) as peer_port:
        words = (items, settings.repeats, f"http://127.0.0.1:{peer_port}/items/1")
        for ours, peer in zip(*(python(*side, *words, no_proxy="*").lines for side in _SIDES), strict=True):
            yield _row(*json.loads(ours), *json.loads(peer))
        mine, theirs = (
            min(_answering(at, items // 100) for _ in range(settings.repeats)) for at in (our_port, peer_port)
        )
        yield _row("HTTP, requests served", *mine, *theirs)
