"""The host library: the Wasm engine, Vulkan, the cache, permissions and services."""

__version__ = "0.1.0"
