"""Reads and checks a .gcuda manifest. docs/store.md describes its keys."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

from octoflow.compiler.errors import refusal
from octoflow.compiler.search import Search
from octoflow.store.document import Item, quoted, read_document, suggestion
from octoflow.vulkan.description import FEATURES
from octoflow.vulkan.needs import READERS

FORMAT = "gcuda-v1.0"

_KEYS = ("format", "name", "version", "gpu", "kernels", "build", "runtime", "dependencies", "metadata")
_CUDA_LIBRARY = re.compile(r"(lib)?(cu(da|blas|dnn|fft|rand|sparse|solver|tensor|tlass|b\b)|nccl|nv|npp|thrust)", re.I)
_IGNORED = {
    "gpu.compute": "it is a CUDA compute capability; list features such as float64 under dependencies instead",
    "gpu.cores": "devices do not say how many they have",
    "build.compiler": "OctoFlow compiles every kernel itself",
    "build.arch": "the same SPIR-V serves every device",
    "build.flags": "the flags are -I DIR and --no-optimise",
    "dependencies": "it is a CUDA library",
}


@dataclass(frozen=True)
class Entry:
    name: str
    path: str
    kernel: str
    item: Item  # that names the kernel


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9_]{1,20}", text) or not text.strip("0_"):
        raise ValueError("a whole number above 0")
    return int(text.replace("_", ""))


class Manifest:
    """`needs` is as in vulkan/needs.py, and `need_items` says where each was asked for."""

    def __init__(self, path: str, include: tuple[str, ...]) -> None:
        self.warnings: list[str] = []
        self.needs: dict[str, Any] = {}
        self.need_items: dict[str, Item] = {}
        self.include = include
        self.optimise = True
        self._folder = os.path.dirname(path)
        try:
            self._read(read_document(path))
        except RecursionError:
            raise refusal(path, 1, 1, "manifest", "the manifest is nested too deeply") from None

    def _read(self, document: Item) -> None:
        self.document = document
        given = document.fields(required=["format"])["format"]  # first, as another format may have other keys
        if given.text().lower() != FORMAT:
            raise given.error(f"the format {quoted(given.text())} is unknown", f"write `format: {FORMAT}`")
        fields = document.fields(_KEYS, ["name", "kernels"])
        self.name = fields["name"].text()
        self.version = fields["version"].text() if "version" in fields else ""
        self.metadata = fields["metadata"].flattened(set()) if "metadata" in fields else ""
        self.entries = self._read_kernels(fields["kernels"])
        readers = {"gpu": self._read_gpu, "build": self._read_build, "runtime": self._read_runtime}
        for name, read in (readers | {"dependencies": self._read_dependencies}).items():
            if name in fields:
                read(fields[name])

    def _beside(self, path: str) -> str:
        return os.path.join(self._folder, path.replace("\\", "/").removeprefix("./"))

    def _ignore(self, item: Item, text: str, key: str = "") -> None:
        key = key or item.name
        self.warnings.append(
            item.warning(f"{key} {quoted(text)} has no meaning on Vulkan, and is ignored: {_IGNORED[key]}")
        )

    def _need(self, name: str, item: Item, value: object) -> None:
        self.needs[name], self.need_items[name] = value, item

    def _read_kernels(self, kernels: Item) -> list[Entry]:
        entries: dict[str, Entry] = {}
        for item in kernels.items():
            fields = item.fields(("name", "lang", "source", "entry"), ["name", "source"])
            name, source, entry = fields["name"].text(), fields["source"], fields.get("entry", fields["name"])
            if "lang" in fields and (lang := fields["lang"].text()).lower() != "flow":
                message = f"kernel {quoted(name)} is written in {quoted(lang)}, but OctoFlow compiles only flow"
                raise fields["lang"].error(message, "rewrite it as a .flow kernel, and say `lang: flow`")
            if name in entries:
                raise fields["name"].error(f"there are two kernels named {quoted(name)}")
            if not os.path.isfile(path := self._beside(source.text())):
                raise source.error(
                    f"there is no file {quoted(source.text())}", "give a path from the manifest's folder"
                )
            entries[name] = Entry(name, path, entry.text(), entry)
        if not entries:
            raise kernels.error("the list of kernels is empty")
        return list(entries.values())

    def _read_gpu(self, gpu: Item) -> None:
        for name, item in gpu.fields(("vendor", "compute", "memory", "cores")).items():
            if name in READERS:
                self._need(name, item, item.read(READERS[name]))
            else:
                self._ignore(item, item.flattened(set()))

    def _read_build(self, build: Item) -> None:
        fields = build.fields(("compiler", "flags", "arch"))
        for name, ours in (("compiler", ("octoflow", "flow")), ("arch", ("spirv", "spir-v", "vulkan"))):
            for item in fields[name].items() if name in fields else ():
                if not item.text().lower().startswith(ours):
                    self._ignore(item, item.text())
        items = fields["flags"].items() if "flags" in fields else []
        words = [(item, word) for item in items for word in item.text().split()][::-1]
        while words:
            item, word = words.pop()
            if word == "--no-optimise":
                self.optimise = False
            elif word.startswith("-I"):
                folder = word[2:] or (words.pop()[1] if words else "")
                if not folder or not os.path.isdir(self._beside(folder)):
                    raise item.error(f"-I takes a folder, not {quoted(folder)}")
                self.include += (self._beside(folder),)
            else:
                self._ignore(item, word)

    def _read_runtime(self, runtime: Item) -> None:
        fields = runtime.fields(("max_threads_per_block", "shared_memory", "max_grid_size"))
        if item := fields.get("max_threads_per_block"):
            self._need("block_threads", item, item.read(_count))
        if item := fields.get("shared_memory"):
            self._need("shared_memory", item, item.read(READERS["shared_memory"]))
        # Every device meets this one, since a grid is cut into dispatches.
        if (item := fields.get("max_grid_size")) and not 1 <= len([axis.read(_count) for axis in item.items()]) <= 3:
            raise item.error("a grid has one to three axes")

    def _read_dependencies(self, dependencies: Item) -> None:
        search = Search(self.entries[0].path, self.include, {})
        for item in dependencies.items():
            fields = item.fields() if item.is_mapping else {"name": item}
            for text in [fields["name"].text()] if "name" in fields else fields:
                name = re.split(r"[\s<>=~!]", text)[0]
                if name in FEATURES:
                    self._need("features", item, {name, *self.needs.get("features", ())})
                elif search.find_module(self.document.path, name):
                    continue
                elif _CUDA_LIBRARY.match(name):
                    self._ignore(item, text, "dependencies")
                else:
                    message = f"{quoted(name)} is neither a module that `use` can find nor a feature of a device"
                    raise item.error(message, suggestion(name, FEATURES))
