"""Clocks and waiting."""

import time

from octoflow.services import Bridge


def now() -> float:
    return time.time()


def seconds_since_start(bridge: Bridge) -> float:
    return time.perf_counter() - bridge.started


def sleep(milliseconds: float) -> None:
    time.sleep(max(milliseconds, 0) / 1000)


def timer_start(bridge: Bridge) -> None:
    bridge.timer_started = time.perf_counter()


def timer_microseconds(bridge: Bridge) -> float:
    return (time.perf_counter() - bridge.timer_started) * 1e6
