"""Language models behind one interface: an OpenAI-compatible endpoint, or a local model in a process of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

Message = Mapping[str, str]  # a "role" and its "content"
Schema = Mapping[str, Any]

# Apache-2.0, tuned for instructions and code, answers without a reasoning preamble, and fits in about 8 GB.
DEFAULT_LOCAL_MODEL = "Qwen/Qwen3-4B-Instruct-2507"
DEFAULT_WAIT = 600.0


class ModelError(Exception):
    """No answer can be had. The message is for the user, and holds no key."""


@dataclass(frozen=True)
class Reply:
    """`tokens` is 0 if the back end does not count them."""

    text: str
    is_cut_off: bool
    tokens: int


class Model(ABC):
    """A context manager. `name` may be empty until the first reply, and `takes_schemas` may turn false with it."""

    name: str
    takes_schemas = True

    @abstractmethod
    def reply(
        self, messages: Sequence[Message], schema: Schema | None = None, most_tokens: int = 2048, seed: int = 0
    ) -> Reply:
        """Raises ModelError. Seed 0 takes the likeliest tokens, and any other samples."""

    @abstractmethod
    def close(self) -> None:
        """Releases all that it holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def temperature_for(seed: int) -> float:
    return 0.7 if seed else 0.0


def open_model(endpoint: str | None, name: str | None = None, key: str = "", wait: float = DEFAULT_WAIT) -> Model:
    """A local model if there is no endpoint. `wait` is the seconds that one reply may take."""
    from importlib.util import find_spec

    extra, needed = ("ask", ["openai"]) if endpoint else ("local", ["torch", "transformers", "llguidance"])
    if not all(map(find_spec, needed)):
        raise ModelError(f"install OctoFlow's `{extra}` extra for this, or pip install {' '.join(needed)}")
    if endpoint:
        from octoflow.models.endpoint import Endpoint

        return Endpoint(endpoint, name or "", key, wait)
    from octoflow.models.local import LocalModel

    return LocalModel(name or DEFAULT_LOCAL_MODEL, wait)
