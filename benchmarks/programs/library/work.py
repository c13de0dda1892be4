"""The work of work.flow, as one would write it with Python's own library, NumPy and Tornado."""

import asyncio
import ctypes
import ctypes.util
import hashlib
import hmac
import json
import random
import sqlite3
import sys
import time
import urllib.request
import zlib
from collections.abc import Callable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np


def measure(work: Callable[[], object]) -> None:
    times = []
    for _ in range(int(sys.argv[2])):
        start = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - start)
    print(json.dumps([min(times), answer]))


async def serve() -> None:
    from tornado import httpserver, netutil, web

    class Items(web.RequestHandler):
        def get(self, name: str) -> None:
            self.write(json.dumps({"id": name}, separators=(",", ":")))

    sockets = netutil.bind_sockets(0, "127.0.0.1")
    httpserver.HTTPServer(web.Application([("/items/(.+)", Items)])).add_sockets(sockets)
    print(sockets[0].getsockname()[1], flush=True)
    await asyncio.Event().wait()


def databases(n: int) -> None:
    db = sqlite3.connect(":memory:")
    rows = [(i, f"name {i % 1000}", i / 4) for i in range(n)]

    def insert() -> int:
        db.executescript("DROP TABLE IF EXISTS t; CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, price REAL)")
        with db:
            return db.executemany("INSERT INTO t VALUES (?, ?, ?)", rows).rowcount

    def maps(sql: str, *parameters: int) -> list[dict[str, float]]:
        return [{"id": a, "name": b, "price": c} for a, b, c in db.execute(sql, parameters)]

    measure(insert)
    measure(lambda: maps("SELECT * FROM t")[-1])
    measure(lambda: sum(list(zip(*db.execute("SELECT * FROM t"), strict=True))[2]))
    measure(lambda: sum(maps("SELECT * FROM t WHERE id = ?", i)[0]["price"] for i in range(n // 4)))


def main(n: int, url: str) -> None:
    databases(n)
    zone = ZoneInfo("Europe/Oslo")
    texts = [datetime.fromtimestamp(1.6e9 + 997 * i, UTC).strftime("%Y-%m-%dT12:%M:%S") for i in range(n)]
    measure(lambda: sum(datetime.fromtimestamp(1.6e9 + 997 * i, zone).hour for i in range(n)))
    measure(lambda: sum(len(datetime.fromtimestamp(1.6e9 + 997 * i, zone).isoformat()) for i in range(n)))
    measure(lambda: sum(len(datetime.fromtimestamp(1.6e9 + 997 * i, zone).strftime("%d %B %Y")) for i in range(n)))
    for _ in range(2):
        measure(lambda: sum(datetime.fromisoformat(text).replace(tzinfo=zone).timestamp() for text in texts))

    source, cards = np.random.default_rng(1), list(range(n))
    measure(lambda: sum(random.randrange(6) for _ in range(n)) > n)
    measure(lambda: random.shuffle(cards))
    measure(lambda: len(source.integers(0, 1000, 20 * n)))
    measure(lambda: len(source.random(20 * n)))
    measure(lambda: len(source.standard_normal(20 * n)))

    data = np.arange(100 * n).astype(np.uint8).tobytes()
    measure(lambda: hashlib.sha256(data).hexdigest())
    measure(lambda: zlib.crc32(data))
    for _ in range(2):
        measure(lambda: [hashlib.sha256(text.encode()).hexdigest() for text in texts].pop())
    measure(lambda: [hmac.digest(b"key", text.encode(), "sha256").hex() for text in texts].pop())

    cbrt, adler32 = ctypes.CDLL(ctypes.util.find_library("m")).cbrt, ctypes.CDLL(ctypes.util.find_library("z")).adler32
    cbrt.argtypes, cbrt.restype = [ctypes.c_double], ctypes.c_double
    adler32.argtypes, adler32.restype = [ctypes.c_uint64, ctypes.c_char_p, ctypes.c_uint32], ctypes.c_uint64
    measure(lambda: sum(cbrt(i) for i in range(n)))
    measure(lambda: adler32(1, data, len(data)))
    measure(lambda: sum(len(urllib.request.urlopen(url).read()) for _ in range(n // 1000 + 1)))


if __name__ == "__main__":
    if sys.argv[3] == "serve":
        asyncio.run(serve())
    else:
        main(int(sys.argv[1]), sys.argv[3])
