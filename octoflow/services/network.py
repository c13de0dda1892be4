"""HTTP requests."""

import http.client
import string
import urllib.request
from urllib.parse import quote, urlsplit

from octoflow.permissions import Permissions
from octoflow.services import Bridge

_TIMEOUT_SECONDS = 60
_PORTS = {"http": 80, "https": 443}


def host_and_port(url: str) -> str:
    address = urlsplit(url)
    # With a user name or an escape in it, urllib would connect to another host than the one checked here.
    if not address.hostname or "@" in address.netloc or "%" in address.netloc:
        raise ValueError("the URL needs a plain host name")
    host = f"[{address.hostname}]" if ":" in address.hostname else address.hostname
    return f"{host}:{_PORTS[address.scheme] if address.port is None else address.port}"


class _PermissionCheck(urllib.request.BaseHandler):
    """Sees each request before it is sent, those that follow a redirect included."""

    def __init__(self, permissions: Permissions) -> None:
        self._permissions = permissions

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        self._permissions.require("net", host_and_port(request.full_url))
        return request

    https_request = http_request


def _opener(permissions: Permissions) -> urllib.request.OpenerDirector:
    """Not urllib's default opener, which would also serve file: and ftp: URLs."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(_PermissionCheck(permissions))
    opener.add_handler(
        urllib.request.ProxyHandler({k: v for k, v in urllib.request.getproxies().items() if k in _PORTS})
    )
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    opener.add_handler(urllib.request.HTTPRedirectHandler())
    opener.add_handler(urllib.request.HTTPErrorProcessor())
    opener.add_handler(urllib.request.HTTPDefaultErrorHandler())
    return opener


def http_request(bridge: Bridge, method: str, url: str, body: str) -> list[object]:
    """Gives [status, body, error]. Only a denial is a fault; any other failure has status 0."""
    try:
        if urlsplit(url).scheme not in _PORTS:
            raise ValueError("the URL must start with http:// or https://")
        request = urllib.request.Request(quote(url.strip(), safe=string.punctuation), method=method)
        if method in ("POST", "PUT"):
            request.data = body.encode()
            is_json = body.lstrip().startswith(("{", "["))
            request.add_header("Content-Type", "application/json" if is_json else "text/plain; charset=utf-8")
        try:
            response, problem = _opener(bridge.permissions).open(request, timeout=_TIMEOUT_SECONDS), ""
        except urllib.request.HTTPError as refusal:
            response, problem = refusal, f"HTTP {refusal.code} {refusal.reason}"
        with response:
            text = response.read().decode(response.headers.get_content_charset("utf-8"), errors="replace")
            return [response.status, text, problem]
    except (OSError, ValueError, LookupError, http.client.HTTPException) as error:
        return [0, "", f"{url}: {getattr(error, 'reason', error)}"]
