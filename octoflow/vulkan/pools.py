"""The pools of one device, and the thread that gives their idle memory back."""

import threading
import time
from contextlib import suppress

from octoflow.quota import Quota
from octoflow.vulkan.allocation import Allocator
from octoflow.vulkan.commands import Queue
from octoflow.vulkan.errors import VulkanError
from octoflow.vulkan.pool import KEPT_BYTES, Pool

# Allocating 1 GiB takes about 25 ms, so a program that needs it again after this long loses a twentieth at most.
TRIM_SECONDS = 0.5


class Pools:
    def __init__(self, allocator: Allocator, queue: Queue, lock: threading.RLock) -> None:
        self._allocator = allocator
        self._queue = queue
        self._lock = lock
        self._pools: dict[Quota, Pool] = {}
        self._is_trimming = False

    def join(self, quota: Quota) -> Pool:
        """Those who share a quota share a pool. It closes once all of them have left."""
        with self._lock:
            if quota not in self._pools:
                self._pools[quota] = Pool(self._allocator, self._queue, quota, self._start_trimming)
            self._pools[quota].users += 1
            return self._pools[quota]

    def leave(self, pool: Pool) -> None:
        with self._lock:
            pool.users -= 1
            if pool.users == 0:
                self._pools.pop(pool.quota).close()

    def release_empty_slabs(self) -> None:
        for pool in self._pools.values():
            pool.release_empty_slabs()

    def _start_trimming(self) -> None:
        if not self._is_trimming:
            with suppress(RuntimeError):  # no more threads can start
                threading.Thread(target=self._trim_while_big, name="octoflow pools", daemon=True).start()
                self._is_trimming = True

    def _trim_while_big(self) -> None:
        while True:
            time.sleep(TRIM_SECONDS)
            with self._lock:
                if self._queue.failure or all(pool.reserved <= KEPT_BYTES for pool in self._pools.values()):
                    self._is_trimming = False
                    return
                with suppress(VulkanError):  # the program will hear of it
                    self._queue.submit()
                    if self._queue.is_idle():  # or this would hold the lock for as long as a kernel runs
                        for pool in self._pools.values():
                            pool.trim()
