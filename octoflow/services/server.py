"""An HTTP server on Tornado. Its own thread reads requests and keeps the limits; the program takes them in turn."""

import asyncio
import ipaddress
import logging
import sys
import threading
import time
from http.client import responses
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from tornado import httputil
from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.netutil import bind_sockets

from octoflow.services import Bridge, Handle, strings
from octoflow.services.network import headers_received, headers_to_send

_POLL_SECONDS = 0.05  # the program has to come back to see Ctrl-C
_MOST_CONNECTIONS = 256
_MOST_FIELDS = 1000
_DRAINED_BYTES = 4 << 20  # read past the limit, since a client that is cut off as it sends never sees the answer
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")

Headers = list[tuple[str, str]]


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class _Exchange(httputil.HTTPMessageDelegate):
    """One request and its answer. Only the server's thread calls it."""

    def __init__(self, server: "Server", connection: Any) -> None:
        self._server, self._connection = server, connection
        self._method, self._size, self._refusal = "", 0, 0
        self._pieces: list[bytes] = []
        self._timer: asyncio.TimerHandle | None = None
        self.request: list[object] = []
        self.is_over = False

    def headers_received(self, start_line: Any, headers: httputil.HTTPHeaders) -> None:
        self._method, fields = start_line.method, headers_received(list(headers.get_all()))
        try:
            self._refusal = self._server.refusal(self._method, fields)
            target = start_line.path.encode("latin-1").decode()
            path, query = urlsplit(f"//host{target}" if target.startswith("/") else target)[2:4]
            segments = [unquote(segment, errors="strict") for segment in path.split("/")[1:]]
            pairs = parse_qsl(query, keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS)
            self.request = [self._method, "/" + "/".join(segments), segments, pairs, fields]
            excess = int(fields.get("content-length", 0)) - self._server.max_body
        except ValueError:
            self._refusal, excess = 400, 0
        if excess > _DRAINED_BYTES or (excess > 0 and "expect" in fields):
            self._refuse(413)

    def data_received(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size <= self._server.max_body:
            self._pieces.append(chunk)
        elif self._size > self._server.max_body + _DRAINED_BYTES:
            self._refuse(413)

    def finish(self) -> None:
        if self._refusal or self._size > self._server.max_body:
            self._refuse(self._refusal or 413)
        elif not self.is_over:
            self.request.append(b"".join(self._pieces))
            self._pieces.clear()
            self._timer = self._server.loop.call_later(self._server.timeout, self._refuse, 503)
            self._connection.set_close_callback(self.on_connection_close)
            self._server.waiting.put(self)

    def on_connection_close(self) -> None:
        self.is_over, self.request = True, []
        if self._timer:
            self._timer.cancel()

    def _refuse(self, status: int) -> None:
        self.answer(status, [("Content-Type", "text/plain; charset=utf-8")], responses[status].encode())

    def answer(self, status: int, headers: Headers, body: bytes) -> None:
        if self.is_over:
            return
        self.on_connection_close()
        fields = httputil.HTTPHeaders()
        for name, value in headers:
            fields.add(name, value)
        fields["Date"] = httputil.format_timestamp(time.time())
        fields["X-Content-Type-Options"] = "nosniff"
        if has_body := status not in (204, 304):
            fields["Content-Length"] = str(len(body))
        start = httputil.ResponseStartLine("HTTP/1.1", status, responses.get(status, "Unknown"))
        sent = self._connection.write_headers(start, fields, body if has_body and self._method != "HEAD" else None)
        self._connection.finish()
        if not sent.done():
            self._server.watch_sending(sent, self._connection.stream)


class _Listener(HTTPServer):
    def handle_stream(self, stream: IOStream, address: Any) -> None:
        if len(self._connections) < _MOST_CONNECTIONS:
            super().handle_stream(stream, address)
        else:
            stream.close()


class Server(Handle, httputil.HTTPServerConnectionDelegate):
    def __init__(self, host: str, port: int, names: list[str], max_body: int, max_headers: int, timeout: float) -> None:
        self.max_body, self.timeout = max_body, timeout
        self.waiting: SimpleQueue[_Exchange] = SimpleQueue()
        self.current: _Exchange | None = None
        self._names = {name.lower() for name in names}
        self._is_private = _is_loopback(host)
        self._sending: set[asyncio.Future[None]] = set()
        sockets = bind_sockets(port, host)
        self.port: int = sockets[0].getsockname()[1]
        self.loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(sockets, max_headers), daemon=True)
        self._thread.start()

    def _run(self, sockets: list[Any], max_headers: int) -> None:
        async def listen() -> None:
            limits = {"idle_connection_timeout": self.timeout, "body_timeout": self.timeout}
            listener = _Listener(self, max_header_size=max_headers, max_body_size=sys.maxsize, **limits)
            listener.add_sockets(sockets)
            await self._closing.wait()
            listener.stop()
            if self._sending:
                await asyncio.wait(self._sending)
            await listener.close_all_connections()

        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(listen())

    def start_request(self, server_conn: object, request_conn: httputil.HTTPConnection) -> _Exchange:
        return _Exchange(self, request_conn)

    def refusal(self, method: str, fields: dict[str, str]) -> int:
        """A page from elsewhere can make a browser send requests here, even under a name that its author controls."""
        host = fields.get("host", "localhost").lower()
        name = urlsplit(f"//{host}").hostname or ""
        if self._is_private and not _is_loopback(name) and name not in self._names:
            return 421
        origin = urlsplit(fields.get("origin", f"//{host}").lower())
        return 0 if method in _SAFE_METHODS or origin.netloc == host or origin.hostname in self._names else 403

    def watch_sending(self, sent: "asyncio.Future[None]", stream: IOStream) -> None:
        """A client that does not read its answer is cut off."""
        watch = asyncio.ensure_future(self._await_sending(sent, stream))
        self._sending.add(watch)
        watch.add_done_callback(self._sending.discard)

    async def _await_sending(self, sent: "asyncio.Future[None]", stream: IOStream) -> None:
        deadline = self.loop.time() + self.timeout
        while not sent.done() and not stream.closed():
            await asyncio.wait([sent], timeout=_POLL_SECONDS)
            if not sent.done() and self.loop.time() > deadline:
                stream.close()

    def close(self) -> None:
        if self._thread.is_alive():
            self.loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()


def http_server(
    bridge: Bridge, host: str, port: int, names: list[object], max_body: int, max_headers: int, timeout: float
) -> list[object]:
    """Gives the handle, the port and the URL."""
    if not host or not 0 <= port < 65536 or max_body < 0 or max_headers < 1 or not 0 < timeout < 1e6:
        raise ValueError("it needs a host, a port from 0 to 65535, and limits above 0")
    address = f"[{host}]" if ":" in host else host
    bridge.permissions.require("net", f"{address}:{port}")
    logging.getLogger("tornado.general").setLevel(logging.ERROR)  # a client's mistakes are not the program's
    server = Server(host, port, strings(names), max_body, max_headers, timeout)
    return [bridge.hold(server), server.port, f"http://{address}:{server.port}"]


def next_request(server: Server) -> list[object] | None:
    """[method, path, segments, query's pairs, headers, body], or none if none comes soon."""
    try:
        server.current = server.waiting.get(timeout=_POLL_SECONDS)
    except Empty:
        return None
    return server.current.request or None  # it is empty if the client has left, or has been told that it is too late


def send_response(server: Server, status: int, headers: dict[object, object], body: object) -> None:
    if not 200 <= status <= 599:
        raise ValueError(f"the status must be from 200 to 599, but is {status}")
    data = body if isinstance(body, bytes) else str(body).encode()
    if server.current:
        server.loop.call_soon_threadsafe(server.current.answer, status, headers_to_send(headers), data)


def log_failure(request: str, message: str) -> None:
    """On one line, whatever the client put in it."""
    line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in f"{request}: {message}"[:2000])
    print(line, file=sys.stderr, flush=True)
