"""HTTP requests."""

import http.client
import io
import re
import socket
import string
import time
import urllib.request
from functools import cache
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from octoflow.services import Bridge, type_name

_SILENCE_SECONDS = 60  # for which a request without a timeout waits
_PORTS = {"http": 80, "https": 443}
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_FRAMING_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")


def host_and_port(url: str) -> str:
    address = urlsplit(url)
    # With a user name or an escape in it, urllib would connect to another host than the one checked here.
    if not address.hostname or "@" in address.netloc or "%" in address.netloc:
        raise ValueError("the URL needs a plain host name")
    host = f"[{address.hostname}]" if ":" in address.hostname else address.hostname
    return f"{host}:{_PORTS[address.scheme] if address.port is None else address.port}"


def headers_to_send(headers: dict[object, object]) -> list[tuple[str, str]]:
    """A program's headers, once it is sure that each stays one header. Text goes as UTF-8, which both HTTP libraries
    must be given as Latin-1. An array repeats the header."""
    checked = []
    for name, values in headers.items():
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ValueError(f"{name!a} cannot name a header")
        if name.lower() in _FRAMING_HEADERS:
            raise ValueError(f"the header {name} is set for you")
        for value in values if isinstance(values, list) else [values]:
            if not isinstance(value, str) and type(value) is not int:
                raise ValueError(f"the header {name} must be a string, but is {type_name(type(value))}")
            if _CONTROL.search(str(value)):
                raise ValueError(f"the header {name} holds a line break or another control character")
            checked.append((name, str(value).strip(" \t").encode().decode("latin-1")))
    return checked


def headers_received(headers: list[tuple[str, str]]) -> dict[str, str]:
    """By name in lower case, with commas between the values of one that is repeated."""
    found: dict[str, str] = {}
    for name, value in headers:
        key, text = name.lower(), value.encode("latin-1", "replace").decode(errors="replace")
        found[key] = f"{found[key]}, {text}" if key in found else text
    return found


def url_encode(text: str) -> str:
    return quote(text, safe="")


def _seconds_left(deadline: float | None) -> float:
    left = _SILENCE_SECONDS if deadline is None else deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError("timed out")
    return min(left, 1e6)


class _TimedReader(io.RawIOBase):
    """A socket's timeout is for one read, so a server that trickles would never meet it."""

    def __init__(self, source: socket.socket, deadline: float | None) -> None:
        self._source, self._deadline = source, deadline
        self._file = source.makefile("rb", 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._source.settimeout(_seconds_left(self._deadline))
        return self._file.readinto(buffer)

    def close(self) -> None:
        self._file.close()
        super().close()


class _Request(urllib.request.Request):
    deadline: float | None = None

    def respond(self, source: socket.socket, *arguments: Any, **options: Any) -> http.client.HTTPResponse:
        response = http.client.HTTPResponse(source, *arguments, **options)
        response.fp.close()
        response.fp = io.BufferedReader(_TimedReader(source, self.deadline))
        return response


class _Handler(urllib.request.AbstractHTTPHandler):
    """For http and https alone. It follows no redirect, and takes any status for an answer."""

    def http_open(self, request: _Request) -> http.client.HTTPResponse:
        def connect(host: str, /, **options: Any) -> http.client.HTTPConnection:
            kind = http.client.HTTPSConnection if request.type == "https" else http.client.HTTPConnection
            connection = kind(host, **options)
            connection.response_class = request.respond  # type: ignore[assignment]
            return connection

        return self.do_open(connect, request)

    https_open = http_open
    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_


@cache
def _opener() -> urllib.request.OpenerDirector:
    opener = urllib.request.OpenerDirector()
    proxies = {scheme: proxy for scheme, proxy in urllib.request.getproxies().items() if scheme in _PORTS}
    for handler in (urllib.request.ProxyHandler(proxies), _Handler(), urllib.request.UnknownHandler()):
        opener.add_handler(handler)
    return opener


def _follow(
    bridge: Bridge, method: str, url: str, body: bytes | None, headers: dict[str, str], deadline: float | None
) -> http.client.HTTPResponse:
    """Every hop needs permission. The headers, any of which may be a credential, go only to the first origin."""
    url = quote(url.strip(), safe=string.punctuation)
    for _ in range(_MOST_REDIRECTS + 1):
        if urlsplit(url).scheme not in _PORTS:
            raise ValueError("the URL must start with http:// or https://")
        request = _Request(url, body, headers, method=method)
        request.deadline = deadline
        bridge.permissions.require("net", host_and_port(request.full_url))
        response: http.client.HTTPResponse = _opener().open(request, timeout=_seconds_left(deadline))
        if response.status not in _REDIRECTS or not (target := response.headers["Location"]):
            return response
        url = urljoin(url, quote(target, safe=string.punctuation, encoding="latin-1"))
        if method != "HEAD" and (response.status == 303 or (response.status < 303 and method == "POST")):
            method, body = "GET", None
            headers = {name: value for name, value in headers.items() if not name.startswith("content-")}
        is_elsewhere = urlsplit(url)[:2] != urlsplit(request.full_url)[:2]
        if is_elsewhere and method not in ("GET", "HEAD"):
            return response  # a body may hold credentials too
        response.close()
        if is_elsewhere:
            body, headers = None, {name: headers[name] for name in ("accept", "user-agent") if name in headers}
    raise ValueError(f"there were more than {_MOST_REDIRECTS} redirects")


def http_request(
    bridge: Bridge, method: str, url: str, body: object, headers: dict[object, object], timeout: object
) -> list[object]:
    """Gives [status, body, error, headers]. A denial or a bad argument is a fault; any other failure has status 0."""
    if not _TOKEN.fullmatch(method):
        raise ValueError(f"{method!a} is not a method")
    sent: dict[str, str] = {}
    for name, value in headers_to_send(headers):
        sent[name.lower()] = f"{sent[name.lower()]}, {value}" if name.lower() in sent else value
    data = body if isinstance(body, bytes) else str(body).encode()
    has_body = bool(data) or method in ("POST", "PUT", "PATCH")
    if has_body:
        kind = "application/json" if data.lstrip().startswith((b"{", b"[")) else "text/plain; charset=utf-8"
        sent.setdefault("content-type", "application/octet-stream" if isinstance(body, bytes) else kind)
    deadline = time.monotonic() + timeout if isinstance(timeout, int | float) else None
    try:
        with _follow(bridge, method, url, data if has_body else None, sent, deadline) as response:
            text = response.read().decode(response.headers.get_content_charset("utf-8"), errors="replace")
            problem = "" if 200 <= response.status < 300 else f"HTTP {response.status} {response.reason}"
            return [response.status, text, problem, headers_received(response.headers.items())]
    except (OSError, ValueError, LookupError, http.client.HTTPException) as error:
        return [0, "", f"{url}: {getattr(error, 'reason', error)}", {}]
