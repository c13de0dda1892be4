"""The host bridge: everything a .flow program asks of Python, under stage 0 and as native code alike.

A service is a function in one of this package's modules. Its annotations say which arguments it accepts, and if its
first parameter is a Bridge, that is supplied. A module is imported on first use, to keep start-up quick.
"""

import os
import time
from collections.abc import Callable

from bootstrap.errors import FlowFault
from octoflow.permissions import Permissions

_MODULES = {
    "arguments": "parse_arguments",
    "charts": "draw_chart",
    "choices": "recall_choice remember_choice",
    "clock": "now seconds_since_start sleep timer_start timer_microseconds",
    "dates": "timestamp format_datetime",
    "devices": "devices best_device use_device",
    "display": "printable significant",
    "encoding": "base64_encode base64_decode hex_encode hex_decode",
    "files": "read_file read_lines read_bytes write_file append_file write_bytes file_exists is_file is_dir "
    "is_symlink file_size file_mtime list_dir walk_dir make_dir",
    "foreign": "call_extern c_bytes",
    "hashing": "digest digest_each digest_file hmac same_secret crc32 crc32_file",
    "json_text": "json_parse json_quote",
    "library": "modules_declaring",
    "luts": "read_cube",
    "network": "http_request url_encode",
    "numeric": "sort_numbers multiply_matrices",
    "paths": "join_path dirname basename file_ext canonicalize_path",
    "pictures": "read_picture write_picture",
    "process": "env os_name argc args read_line write_error execute random_seed secure_bytes secure_token "
    "gpu_info start_compiler",
    "regex": "regex_match regex_find regex_find_all regex_split regex_replace capture_groups",
    "saved_data": "save_data load_data",
    "server": "http_server next_request send_response log_failure",
    "sqlite": "sqlite_open sqlite_execute sqlite_execute_many sqlite_query sqlite_fetch sqlite_abandon "
    "sqlite_in_transaction sqlite_declared_types",
    "streams": "tap_open tap_pass tap_next emit_open emit_write emit_finish",
    "tables": "read_csv write_csv read_numbers",
    "text": "to_upper to_lower parse_number float_text f32_text fixed",
    "video_input": "read_video read_frame",
    "video_output": "write_video write_frame finish_video",
    "zones": "zone_offsets zone_names parse_times format_time",
}
SERVICES = {name: module for module, names in _MODULES.items() for name in names.split()}

# By module: its package, and the extra.
_EXTRAS = {"PIL": ("pillow", "images"), "av": ("av", "images"), "tornado": ("tornado", "server")}
# What a program calls to reach a service, where that has another name.
_CALLED = {
    "draw_chart": "plot",
    "read_cube": "load_lut",
    **dict.fromkeys(("read_picture", "read_video", "read_frame"), "tap"),
    **dict.fromkeys(("write_picture", "write_video", "write_frame", "finish_video"), "emit"),
}
_TYPE_NAMES = {str: "string", bytes: "[u8]", list: "array", dict: "map", type(None): "none"}

Service = Callable[..., object]


class Handle:
    """Something that stays open between calls. A first parameter of such a type takes a name from Bridge.hold."""

    def close(self) -> None:
        """It must not fail, nor mind being called twice."""


class Bridge:
    """One program's view of the host. `extra` adds services, or replaces the standard ones."""

    def __init__(self, permissions: Permissions, args: list[str], extra: dict[str, Service] | None = None) -> None:
        self.permissions = permissions
        self.args = args
        self.started = self.timer_started = time.perf_counter()
        self._services: dict[str, Service] = {"close_handle": self._close_handle, "close_handles": self._close_all}
        self._services.update(extra or {})
        self._held: dict[str, Handle] = {}
        self._handles_given = 0
        self.is_stopped: Callable[[], bool] = bool  # a long service asks, since signals reach only the main thread

    def offer(self, services: dict[str, Service]) -> None:
        self._services.update(services)

    def hold(self, handle: Handle) -> str:
        """A name for the program, which passes it to host_handle so that the handle is closed when it is lost."""
        self._handles_given += 1
        name = f"handle {self._handles_given}"
        self._held[name] = handle
        return name

    def _close_handle(self, name: object) -> None:
        if handle := self._held.pop(str(name), None):
            handle.close()

    def _close_all(self) -> None:
        while self._held:
            self._held.popitem()[1].close()

    def call(self, name: str, arguments: list[object]) -> object:
        """Runs a service. Whatever a program may catch is raised as a FlowFault."""
        service = self._services.get(name) or self._load(name)
        return service(*arguments)

    def _load(self, name: str) -> Service:
        if name not in SERVICES:
            raise FlowFault(f"the host has no service named {name}")
        called = _CALLED.get(name, name)
        try:
            function = getattr(__import__(f"{__name__}.{SERVICES[name]}", fromlist=[name]), name)
        except ModuleNotFoundError as error:
            if error.name not in _EXTRAS:
                raise
            package, extra = _EXTRAS[error.name]
            advice = f"install OctoFlow's `{extra}` extra, or pip install {package}"
            raise FlowFault(f"{called} needs {package}; {advice}") from None
        hints = [hint for parameter, hint in function.__annotations__.items() if parameter != "return"]
        supplied = [self] if hints[:1] == [Bridge] else []
        expected = [getattr(hint, "__origin__", hint) for hint in hints[len(supplied) :]]
        takes_handle = bool(expected) and isinstance(expected[0], type) and issubclass(expected[0], Handle)
        accepted: set[tuple[type, ...]] = set()

        def service(*arguments: object) -> object:
            if takes_handle and arguments:
                arguments = (self._held.get(str(arguments[0])), *arguments[1:])
            if (types := tuple(map(type, arguments))) not in accepted:
                _check_arguments(name, arguments, expected)
                accepted.add(types)
            try:
                return function(*supplied, *arguments)
            except OSError as error:
                subject = f" {arguments[0]}" if arguments else ""
                raise FlowFault(f"{called}{subject}: {os.strerror(error.errno) if error.errno else error}") from None
            except (ValueError, OverflowError) as error:
                raise FlowFault(f"{called}: {error}") from None
            except RecursionError:
                raise FlowFault(f"{called}: the value is nested too deeply") from None
            except MemoryError:
                raise FlowFault(f"{called}: out of memory") from None

        self._services[name] = service
        return service


def _check_arguments(name: str, arguments: tuple[object, ...], expected: list[type]) -> None:
    if len(arguments) != len(expected):
        raise FlowFault(f"{name}: expected {len(expected)} arguments, got {len(arguments)}")
    for argument, wanted in zip(arguments, expected, strict=True):
        if not isinstance(argument, wanted) and not (wanted is float and isinstance(argument, int)):
            raise FlowFault(f"{name}: expected {type_name(wanted)}, got {type_name(type(argument))}")


def type_name(kind: type) -> str:
    """What the language calls the values that cross the bridge as `kind`."""
    return _TYPE_NAMES.get(kind, kind.__name__)


def strings(values: list[object]) -> list[str]:
    """The values, once it is sure that each is a string."""
    for value in values:
        if not isinstance(value, str):
            raise ValueError(f"expected string, got {type_name(type(value))}")
    return [str(value) for value in values]


def system_text(text: str) -> str:
    """A name or argument from the operating system, with any bytes that are not UTF-8 replaced."""
    return os.fsencode(text).decode(errors="replace")
