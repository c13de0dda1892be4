"""A loopback server that answers as an OpenAI-compatible endpoint does, from a script. It is for failures."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SILENCE = object()


def answer(content, finish_reason="stop"):
    text = content if isinstance(content, str) else json.dumps(content)
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": text}}
    return 200, {"choices": [choice]}, {}


def failure(status, message, **headers):
    return status, {"error": {"message": message}}, {"retry-after-ms": "1"} | headers


class ScriptedServer:
    """`requests` has the headers and the body of each. Once the script is over, its last line is repeated."""

    def __init__(self, *script):
        self.requests = requests = []
        self._closing = closing = threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"] or 0))
                requests.append(({name.lower(): own for name, own in self.headers.items()}, json.loads(body or "0")))
                line = script[min(len(requests), len(script)) - 1]
                if line is SILENCE:
                    closing.wait()
                    return
                status, payload, headers = line
                self.send_response(status)
                for name, value in ({"content-type": "application/json"} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(payload if isinstance(payload, bytes) else json.dumps(payload).encode())

            do_GET = do_POST  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
