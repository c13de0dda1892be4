"""The HTTP server through real clients, and the client against servers on loopback."""

import http.client
import json
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue
from urllib.parse import quote

import pandas as pd
import pytest
from module_harness import both_ways, check_errors
from stdlib_harness import evaluate, run

from octoflow.permissions import Permissions
from octoflow.services import Bridge

ROOT = Path(__file__).parent.parent
PROGRAM = """
use http_server
struct Point(x, y)
let server = http_server(0, max_body=1000, max_headers=2000, timeout=args(0) |> float, names=["proxy.test"])
route(server, "GET", "/echo/{a}/{b}", fn(r) [r.path, r.params, r.query, r.query_pairs, r.headers["x-note"]] end)
route(server, "put", "/json", fn(r) json_response(body_json(r), 201, {"Set-Cookie": ["a=1", "b=2"]}) end)
route(server, "POST", "/bytes", fn(r) response(r.body, "image/png") end)
route(server, "GET", "/", fn(r) "<b>" end)
route(server, "GET", "/point", fn(r) Point(1, 2) end)
route(server, "GET", "/page", fn(r) html_response("<p title='{a}'>{b} {c} {", r.query) end)
route(server, "GET", "/header", fn(r) text_response("", headers={"X-Echo": r.query.text}) end)
route(server, "GET", "/fail/{how}", fn(r) if r.params.how == "code" then text_response("", 99)
  else panic("secret") end)
route(server, "GET", "/slow", fn(r) sleep(900) end)
route(server, "GET", "/large", fn(r) repeat("x", 30000000) end)
route(server, "POST", "/stop", fn(r) stop_serving(server) end)
print(server.url)
serve(server)
"""


def ask(port, method, path, body=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def raw(port, data):
    with socket.create_connection(("127.0.0.1", port), 30) as client:
        client.sendall(data)
        try:
            return client.recv(12)
        except ConnectionResetError:
            return b""


@contextmanager
def serving(source=PROGRAM, native=True, timeout=30):
    printed = SimpleQueue()
    bridge = Bridge(Permissions.from_grants(["net=127.0.0.1"]), [str(timeout)])
    with ThreadPoolExecutor(1) as pool:
        program = pool.submit(run, source, bridge, printed.put, native)
        program.add_done_callback(lambda _: printed.put(None))
        port = int((printed.get() or program.result()).rpartition(b":")[2])
        try:
            yield port
        finally:
            assert ask(port, "POST", "/stop")[0] == 204
            program.result()


@both_ways
def test_routes(native):
    with serving(native=native) as port:
        status, body, headers = ask(port, "GET", "/echo/%C3%A9/a%20b?k=1&k=2+3&e=", X_Note="é".encode())
        pairs = [["k", "1"], ["k", "2 3"], ["e", ""]]
        assert json.loads(body) == ["/echo/é/a b", {"a": "é", "b": "a b"}, dict(pairs), pairs, "é"]
        assert (status, headers["Content-Type"]) == (200, "application/json")
        status, body, headers = ask(port, "PUT", "/json", '{"a": [1, null]}')
        assert (status, body, headers.get_all("Set-Cookie")) == (201, b'{"a":[1,null]}', ["a=1", "b=2"])
        assert ask(port, "POST", "/bytes", iter([b"\xff\0", b"a"]))[1] == b"\xff\0a"
        assert ask(port, "GET", "/point")[1] == b'{"x":1,"y":2}'
        _, body, headers = ask(port, "HEAD", "/")
        assert (body, headers["Content-Length"], headers["Content-Type"]) == (b"", "3", "text/plain; charset=utf-8")
        assert [ask(port, "PUT", "/json", body)[0] for body in (b"{", b"\xff", b"")] == [400] * 3
        assert {ask(port, "GET", path)[0] for path in ("/no", "/echo/a/", "/echo/../b", "/echo/a%2Fb/c")} == {404}
        assert ask(port, "GET", "/%ff")[0] == 400
        status, _, headers = ask(port, "GET", "/json")
        assert (status, headers["Allow"]) == (405, "PUT")
        with ThreadPoolExecutor(8) as clients:
            sent = [b"%d" % number for number in range(60)]
            assert list(clients.map(lambda body: ask(port, "POST", "/bytes", body)[1], sent)) == sent


def test_text_stays_text_and_errors_leak_nothing(capsys):
    with serving() as port:
        page = ask(port, "GET", "/page?a=" + quote("'\"{b}") + "&b=" + quote("<i>&"))[1]
        assert page == b"<p title='&#x27;&quot;{b}'>&lt;i&gt;&amp; {c} {"
        assert ask(port, "GET", "/header?text=%E2%82%AC")[2]["X-Echo"].encode("latin-1").decode() == "€"
        for path in ("/header?text=a%0D%0AX-Other:%201", "/header", "/fail/a%0Ab", "/fail/code"):
            status, body, headers = ask(port, "GET", path)
            assert (status, body, headers["X-Other"]) == (500, b'{"error":"Internal Server Error"}', None)
    assert "GET /fail/a\\nb: secret" in capsys.readouterr().err.splitlines()


def test_limits_on_size_and_origin():
    with serving() as port:
        bodies = [bytes(1000), bytes(1001), bytes(2_000_000), iter([bytes(600)] * 2)]
        assert [ask(port, "POST", "/bytes", body)[0] for body in bodies] == [200, 413, 413, 413]
        assert (
            raw(port, b"POST /bytes HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n")
            == b"HTTP/1.1 413"
        )
        assert raw(port, b"GET / HTTP/1.1\r\nHost: localhost\r\nA: " + b"a" * 3000 + b"\r\n\r\n") == b""
        assert raw(port, b"nonsense\r\n\r\n") == b"HTTP/1.1 400"
        assert [ask(port, "GET", "/", Host=host)[0] for host in ("other.test", "proxy.test", "[::1]:1")] == [
            421,
            200,
            200,
        ]
        origins = ["http://other.test", "null", f"http://127.0.0.1:{port}", "https://proxy.test"]
        assert [ask(port, "POST", "/bytes", Origin=origin)[0] for origin in origins] == [403, 403, 200, 200]


def test_limits_on_time():
    with serving(timeout=0.5) as port:
        assert raw(port, b"GET / HTT") == b""
        assert raw(port, b"POST /bytes HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\na") == b""
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as idle:
            idle.request("GET", "/large")
            response = idle.getresponse()
            assert ask(port, "GET", "/slow")[0] == 503
            while ask(port, "GET", "/")[0] == 503:
                pass
            with pytest.raises(http.client.IncompleteRead):
                response.read()


def test_listening_needs_permission():
    check_errors("use http_server", {"http_server(0)": "127.0.0.1:0 needs --allow-net"})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        patterns = {"http_server(0)": "not covered", f"http_server({port})": "already in use"}
        check_errors("use http_server", patterns, grants=[f"net=127.0.0.1:{port}"])


def test_the_page_s_server():
    with serving(re.findall(r"```flow\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.S)[0]) as port:
        assert [ask(port, "POST", "/sum", body)[:2] for body in ("[1, 2]", "1")] == [
            (200, b'{"sum":3}'),
            (422, b'{"error":"send an array"}'),
        ]
        assert ask(port, "GET", "/hello/%3Cb%3E")[1] == b"<p>Hello, &lt;b&gt;</p>"


def test_the_example_serves_a_pipeline_until_ctrl_c(octoflow):
    rows = [{"item": "ABC"[n % 3], "price": n / 4, "qty": n % 5} for n in range(50)]
    frame = pd.DataFrame(rows)
    frame.to_csv(octoflow.folder / "sales.csv", index=False)

    def takings(sales):
        groups = (sales.price * sales.qty).groupby(sales["item"]).agg(count="count", total="sum")
        return groups.sort_values("total", ascending=False).reset_index().to_dict("records")

    words = ["--allow-read=.", "--allow-net=127.0.0.1", "--", "sales.csv", "--port", 0]
    with octoflow.start(ROOT / "examples/server/sales_api.flow", *words) as process:
        try:
            port = int(process.stdout.readline().rpartition(":")[2])
            assert json.loads(ask(port, "GET", "/items?min_price=5")[1]) == takings(frame[frame.price >= 5])
            assert [json.loads(ask(port, "GET", "/items/B")[1])] == takings(frame[frame["item"] == "B"])
            assert json.loads(ask(port, "POST", "/items", json.dumps(rows[:9]))[1]) == takings(frame[:9])
            mistakes = [("GET", "/items?min_price=a"), ("GET", "/items/D"), ("POST", "/items", '[{"a": 1}]')]
            assert [ask(port, *request)[0] for request in mistakes] == [400, 404, 422]
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


class Echo(BaseHTTPRequestHandler):
    """Answers /STATUS with the method and body, /STATUS?URL with a redirect, and /0 a byte at a time."""

    def answer(self):
        self.server.seen.append(self.headers)
        status, _, target = self.path[1:].partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            for byte in b"HTTP/1.1 200 OK\r\nA: " + b"a" * 100 if status == "0" else b"":
                self.wfile.write(bytes([byte]))
                time.sleep(0.03)
            self.send_response(int(status))
            self.send_header("Location", self.path if target == "again" else target)
            self.end_headers()
            self.wfile.write(self.command.encode() + body)
        except ConnectionError:
            pass

    do_GET = do_POST = do_PATCH = answer  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def servers(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    pair = [ThreadingHTTPServer(("127.0.0.1", 0), Echo) for _ in range(2)]
    for server in pair:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield pair
    for server in pair:
        server.shutdown()
        server.server_close()


def request(method, url, body="", headers=None, timeout=None):
    bridge = Bridge(Permissions.from_grants(["net=127.0.0.1"]), [])
    return bridge.call("http_request", [method, url, body, headers or {}, timeout])[:3]


def test_the_client_reports_failures_in_its_result(servers, tmp_path):
    near, far = (server.url for server in servers)
    assert request("POST", f"{near}/201", "é") == [201, "POSTé", ""]
    assert request("GET", f"{near}/404") == [404, "GET", "HTTP 404 Not Found"]
    assert request("POST", f"{near}/302?{far}/200", "a") == [200, "GET", ""]
    assert request("POST", f"{near}/307?/200", "a") == [200, "POSTa", ""]
    assert "more than 10 redirects" in request("GET", f"{near}/302?again")[2]
    assert "timed out" in request("GET", f"{near}/0", timeout=0.2)[2]
    (tmp_path / "file").write_text("private")
    for url in (far.replace("http", "ftp"), (tmp_path / "file").as_uri(), far.replace("//", "//a@")):
        assert request("GET", url)[:2] == request("GET", f"{near}/302?{url}")[:2] == [0, ""]
    assert len(servers[1].seen) == 1


def test_every_hop_needs_permission(servers):
    near, far = servers
    patterns = {f'http_get("{near.url}/{status}?{far.url}/200")': "not covered" for status in (301, 302, 303, 307, 308)}
    patterns[f'http_request("GET", "{near.url}/302?/302?{far.url[5:]}/200")'] = "not covered"
    check_errors("use http", patterns, grants=[f"net={near.url[7:]}"])
    check_errors("", {f'http_get("{far.url}/200")': "needs --allow-net"})
    assert (len(near.seen), far.seen) == (7, [])


def test_credentials_stay_with_their_origin(servers):
    near, far = servers
    secrets = {"Authorization": "a", "Cookie": "b", "X-Api-Key": "c"}
    assert request("GET", f"{near.url}/302?/302?{far.url}/302?{near.url}/200", "", secrets | {"Accept": "d"})[0] == 200
    assert [sum(name in seen for name in secrets) for seen in near.seen + far.seen] == [3, 3, 0, 0]
    assert far.seen[0]["Accept"] == "d"
    assert request("POST", f"{near.url}/307?{far.url}/200", "password")[0] == 307
    assert len(far.seen) == 1


@both_ways
def test_the_client_s_module(servers, native):
    options = {"grants": ["net=127.0.0.1"], "url": servers[0].url}
    sent = 'http_request("patch", url + "/200?" + query_string({"a b": "&"}), [104, 105], {"X-Count": 2})'
    reply = evaluate(sent, setup="use http", native=native, **options)
    assert (reply["body"], reply["headers"]["location"], servers[0].seen[0]["X-Count"]) == ("PATCHhi", "a%20b=%26", "2")
    patterns = {
        r'http_request("GET", url, headers={"A": "a\r\nB: b"})': "line break",
        'http_request("GET", url, headers={"A: b": "a"})': "cannot name a header",
        'http_request("GET", url, headers={"Host": "a"})': "set for you",
        'http_request("GET /", url)': "not a method",
    }
    check_errors("use http", patterns, native, **options)
