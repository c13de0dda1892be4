"""Kernels, and chains of their launches."""

from __future__ import annotations

import operator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from octoflow.explicit.buffers import DTYPES, Buffer, type_name
from octoflow.explicit.server import Held, Server

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

Argument = Buffer | bool | int | float | np.generic


class Kernel(Held):
    def __init__(self, server: Server, source: str) -> None:
        super().__init__(server)
        server.ask(["kernel", self._number, source])

    def __call__(self, *arguments: Argument, grid: int | Sequence[int] | None = None) -> Buffer | None:
        """Launch it and wait. The grid is the shape of the first buffer, unless it is given."""
        given, result = [self._encode(argument) for argument in arguments], Buffer(self._server)
        axes = None if grid is None else [operator.index(axis) for axis in np.atleast_1d(grid)]
        made = self._server.ask(["launch", result.number_in(self._server), self._number, given, axes])
        if made is None:
            return None
        result.dtype, result.shape = np.dtype(DTYPES[made[0]]), tuple(made[1])
        return result

    def _encode(self, argument: Argument) -> list[object]:
        if isinstance(argument, Buffer):
            return [argument.number_in(self._server), None]
        if not isinstance(argument, (int, float, np.generic)):
            raise TypeError(f"a kernel takes buffers and numbers, not {type(argument).__name__}")
        scalar = np.asarray(argument)
        name = type_name(scalar.dtype)
        return [list(divmod(scalar.item(), 1 << 32)) if name == "u64" else scalar.item(), name]


class Chain(Held):
    is_complete = False

    def replay(self) -> None:
        """Run its launches and copies in order, with one submission, and wait."""
        if not self.is_complete:
            raise ValueError("the chain has not been recorded to its end")
        self._server.ask(["replay", self._number])


@contextmanager
def recording(server: Server) -> Iterator[Chain]:
    """After a launch has been refused, the chain is lost, and so is the rest of the block."""
    chain = Chain(server)
    server.require_open()
    with server.turn:
        if server.recording:
            raise ValueError("a chain is being recorded already")
        recorded = server.recording = server.post(["record", chain.number_in(server)])
        try:
            yield chain
        finally:
            server.end_recording()
        recorded.result()
        chain.is_complete = True
