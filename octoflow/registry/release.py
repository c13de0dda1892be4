"""One version of a module, as a registry and a project hold it: a JSON document with the text of its files.

Its hash is of the canonical JSON of what the fields of `Release` hold, so how the document is saved does not matter.
"""

from __future__ import annotations

import hashlib
import json
import re
import unicodedata
from typing import Any, NamedTuple

from octoflow.compiler.search import ADDED_FOLDER, MAX_FILES

FORMAT = 1  # of a release, a registry and a lock file
RELEASE_FILE = "module.json"
MOST_BYTES = 16 << 20  # of any of those documents

_NAME = "[a-z][a-z0-9_]{0,63}"
_VERSION = r"\.".join(["(?:0|[1-9][0-9]{0,8})"] * 3)
_WINDOWS_DEVICE = r"(?i:(con|prn|aux|nul|com\d|lpt\d) *(\..*)?)"
_LONGEST_PATH = 200  # bytes


class RegistryError(Exception):
    """The message is for the user."""


class Pin(NamedTuple):
    """It names a release's bytes."""

    name: str
    version: str
    sha256: str

    @property
    def key(self) -> str:
        return f"{self.name}@{self.version}"


class Release(NamedTuple):
    """`files` has text by path, with `/`. `needs` are --allow flags."""

    name: str
    version: str
    files: dict[str, str]
    dependencies: tuple[Pin, ...]
    needs: tuple[str, ...]

    @property
    def key(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def pin(self) -> Pin:
        canonical = json.dumps(self._hashed(), sort_keys=True).encode()
        return Pin(self.name, self.version, hashlib.sha256(canonical).hexdigest())

    def _hashed(self) -> dict[str, object]:
        pins = {own.name: {"version": own.version, "sha256": own.sha256} for own in self.dependencies}
        heading = {"format": FORMAT, "name": self.name, "version": self.version}
        return heading | {"needs": self.needs, "dependencies": pins, "files": self.files}

    def document(self, evidence: dict[str, object] | None = None) -> bytes:
        """`evidence` is what its publisher measured, which is not hashed."""
        return to_document({"format": FORMAT, "sha256": self.pin.sha256} | (evidence or {}) | self._hashed())

    @classmethod
    def read(cls, data: bytes, key: str, where: str) -> Release:
        """Nothing in it is trusted."""
        fields = from_document(data, where)
        try:
            pins = (read_pin(name, own) for name, own in sorted(fields["dependencies"].items()))
            release = cls(fields["name"], fields["version"], fields["files"], tuple(pins), tuple(fields["needs"]))
            release.validate()
        except (LookupError, TypeError, AttributeError, ValueError):
            raise RegistryError(f"{where} is damaged: its contents make no sense") from None
        except RegistryError as error:
            raise RegistryError(f"{where} is refused: {error}") from None
        if release.key != key or release.pin.sha256 != fields.get("sha256"):
            raise RegistryError(f"{where} has been changed since it was published: its hash does not match")
        return release

    def validate(self) -> None:
        checked_name(self.name)
        checked_version(self.version)
        if not all(flag.startswith("--allow-") for flag in self.needs):
            raise ValueError("a need is not a flag")
        if f"{self.name}.flow" not in self.files or len(self.files) > MAX_FILES:
            raise RegistryError(f"a module has from 1 to {MAX_FILES} files, of which one has its name")
        spellings: dict[str, str] = {}
        for path, text in self.files.items():
            if text.encode().startswith(b"\xef\xbb\xbf"):
                raise RegistryError(f"{path!r} starts with a second byte-order mark")
            parts = _checked_path(path).split("/")
            for start in ("/".join(parts[:count]) for count in range(1, len(parts) + 1)):
                other = spellings.setdefault(unicodedata.normalize("NFC", start).casefold(), start)
                if other != start or (start != path and start in self.files):
                    raise RegistryError(f"{path} and {other} cannot lie side by side on every system")


def checked_name(name: str) -> str:
    if not re.fullmatch(_NAME, name) or re.fullmatch(_WINDOWS_DEVICE, name):
        raise RegistryError(f"{name!r} cannot name a module: use up to 64 of a-z, 0-9 and _, starting with a letter")
    return name


def checked_version(version: str) -> str:
    if not re.fullmatch(_VERSION, version):
        raise RegistryError(f"{version!r} is not a version: write three numbers, such as 1.0.0")
    return version


def is_key(text: str) -> bool:
    """Whether it is NAME@VERSION, which is safe as the name of a folder."""
    return bool(re.fullmatch(f"{_NAME}@{_VERSION}", text))


def read_pin(name: str, fields: dict[str, Any]) -> Pin:
    if not re.fullmatch("[0-9a-f]{64}", fields["sha256"]):
        raise RegistryError(f"the hash of {name!r} is not 64 hexadecimal digits")
    return Pin(checked_name(name), checked_version(fields["version"]), fields["sha256"])


def _checked_path(path: str) -> str:
    def is_plain(part: str) -> bool:
        is_special = part.lower() == ADDED_FOLDER or re.fullmatch(_WINDOWS_DEVICE, part)
        return bool(re.fullmatch(r"\w([\w .-]*\w)?", part)) and not is_special

    if not path.endswith(".flow") or len(path.encode()) > _LONGEST_PATH or not all(map(is_plain, path.split("/"))):
        raise RegistryError(f"{path!r} cannot be in a module: name .flow files with letters, digits, _, - and spaces")
    return path


def to_document(fields: dict[str, object]) -> bytes:
    return f"{json.dumps(fields, indent=2, ensure_ascii=False)}\n".encode()


def from_document(data: bytes, where: str) -> dict[str, Any]:
    """A JSON object in a format that this OctoFlow reads."""
    if len(data) > MOST_BYTES:
        raise RegistryError(f"{where} is larger than {MOST_BYTES >> 20} MiB")
    try:
        fields = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        cause = "it has the marks of a merge conflict" if b"\n<<<<<<< " in b"\n" + data else error
        raise RegistryError(f"{where} is not valid JSON: {cause}") from None
    if not isinstance(fields, dict) or type(fields.get("format")) is not int or fields["format"] < 1:
        raise RegistryError(f'{where} is damaged: it has no "format" number')
    if fields["format"] > FORMAT:
        raise RegistryError(f"{where} has format {fields['format']}, and needs an OctoFlow that reads beyond {FORMAT}")
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields and fields[name] != value:
            raise ValueError(f"{name!r} is given twice")
        fields[name] = value
    return fields


def read_file(path: str) -> bytes:
    """Enough of it for `from_document` to see that it is too large."""
    with open(path, "rb") as file:
        return file.read(MOST_BYTES + 1)
