"""OctoFlow from Python: see docs/python.md. The command line imports this package too, so names load on first use."""

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "Context",
    "DeviceArray",
    "FlowError",
    "Function",
    "Handle",
    "Module",
    "Record",
    "Variant",
    "compile",
    "empty",
    "load",
    "load_ipython_extension",
]

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from octoflow.api.errors import ArgumentError, FlowError
    from octoflow.api.magic import load_ipython_extension
    from octoflow.api.module import Function, Module, compile, load
    from octoflow.api.sharing import empty
    from octoflow.api.values import DeviceArray, Handle, Record, Variant
    from octoflow.context import Context
else:
    _HOMES = {
        "api.errors": ("ArgumentError", "FlowError"),
        "api.magic": ("load_ipython_extension",),
        "api.module": ("Function", "Module", "compile", "load"),
        "api.sharing": ("empty",),
        "api.values": ("DeviceArray", "Handle", "Record", "Variant"),
        "context": ("Context",),
    }

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(__import__(f"octoflow.{home}", fromlist=[name]), name))
        raise AttributeError(f"module 'octoflow' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
