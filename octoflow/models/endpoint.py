"""An OpenAI-compatible endpoint, through the `openai` client, which retries after rate limits and server errors."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import openai

from octoflow.models import Message, Model, ModelError, Reply, Schema, temperature_for

_RETRIES = 2
_CONNECT_SECONDS = 10
_LONGEST_QUOTED = 400
_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent")


class Endpoint(Model):
    """Requests go to `url` alone: redirects are not followed, and a proxy is not used for this machine."""

    def __init__(self, url: str, name: str, key: str, wait: float) -> None:
        self.name, self._url, self._key, self._wait = name, url, key.strip(), wait
        is_here = _is_loopback(_host_of(url))
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError("the key holds a character that no key has")
        if self._key and not is_here and urlsplit(url).scheme == "http":
            raise ModelError("the key would cross the network unencrypted; use https, or a tunnel to localhost")
        hooks = {"request": [self._set_headers]}
        transport = openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_here, event_hooks=hooks)
        timeout = openai.Timeout(wait, connect=min(wait, _CONNECT_SECONDS))
        self._client = openai.OpenAI(
            base_url=url, api_key="unused", timeout=timeout, max_retries=_RETRIES, http_client=transport
        )
        self._limit_name, self._refused = "max_tokens", set[str]()

    def _set_headers(self, request: Any) -> None:
        """The client adds whatever the OPENAI_* variables hold, which is meant for another service."""
        for header in [own for own in request.headers if own not in _HEADERS]:
            del request.headers[header]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def reply(
        self, messages: Sequence[Message], schema: Schema | None = None, most_tokens: int = 2048, seed: int = 0
    ) -> Reply:
        with self._explained():
            self.name = self.name or self._only_model()
            while True:
                wanted: dict[str, Any] = {"temperature": temperature_for(seed), "seed": seed}
                if schema and self.takes_schemas:
                    wanted["response_format"] = {
                        "type": "json_schema",
                        "json_schema": {"name": "answer", "schema": schema},
                    }
                settings = {name: own for name, own in wanted.items() if name not in self._refused}
                settings |= {"model": self.name, "messages": messages, self._limit_name: most_tokens}
                try:
                    completion = self._client.chat.completions.create(**settings)
                except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                    if not self._adapt(error.message.lower(), settings):
                        raise
                    continue
                choice = completion.choices[0]
                tokens = completion.usage.completion_tokens if completion.usage else 0
                return Reply(self._without_key(choice.message.content or ""), choice.finish_reason == "length", tokens)

    def _adapt(self, complaint: str, settings: dict[str, Any]) -> bool:
        """Gives up a setting that the server has refused, if there is one."""
        if "response_format" in settings and any(
            word in complaint for word in ("response_format", "schema", "grammar")
        ):
            self.takes_schemas = False
        elif "max_tokens" in settings and "max_completion_tokens" in complaint:
            self._limit_name = "max_completion_tokens"
        elif refused := {name for name in ("temperature", "seed") if name in settings and name in complaint}:
            self._refused |= refused
        else:
            return False
        return True

    def _only_model(self) -> str:
        names = [model.id for model in self._client.models.list().data]
        if len(names) != 1:
            raise self._error(f"has {len(names)} models, so choose one with --model", ", ".join(names))
        return names[0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except openai.APITimeoutError:
            raise self._error(f"gave no answer in {self._wait:g} s, {_RETRIES + 1} times; --wait sets that") from None
        except openai.APIConnectionError as error:
            raise self._error("cannot be reached", str(error.__cause__ or "")) from None
        except openai.APIStatusError as error:
            status = error.status_code
            advice = {401: "; is OCTOFLOW_API_KEY right?", 404: "; most endpoints end in /v1", 429: ", a rate limit"}
            note = ", a redirect, which is not followed" if 300 <= status < 400 else advice.get(status, "")
            said = error.body.get("message") if isinstance(error.body, dict) else error.body
            raise self._error(f"answered {status}{note}", str(said or "")) from None
        except (openai.APIError, AttributeError, LookupError, TypeError, ValueError):  # the client checks no answer
            raise self._error("does not answer as an OpenAI-compatible endpoint does") from None

    def _error(self, problem: str, said: str = "") -> ModelError:
        said = "".join(filter(str.isprintable, " ".join(self._without_key(said).split())))[:_LONGEST_QUOTED]
        return ModelError(f"{self._url} {problem}" + f" ({said})" * bool(said))

    def _without_key(self, text: str) -> str:
        # A short one, such as "x", is a placeholder for a server that wants none, and would match ordinary words.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def close(self) -> None:
        self._client.close()


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.port != 0 and url.isprintable()
    except ValueError:
        is_sound = False
    if not is_sound or not parts.hostname:
        raise ModelError("an endpoint is a URL, such as http://localhost:8080/v1")
    if "@" in parts.netloc or parts.query:
        raise ModelError("an endpoint has no password or query; a key goes in OCTOFLOW_API_KEY")
    return parts.hostname


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
