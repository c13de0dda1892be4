"""A project's lock file: the modules that it uses, and the hash and the registry of those and of all that they use."""

from __future__ import annotations

from typing import NamedTuple

from octoflow.registry.release import FORMAT, Pin, RegistryError, from_document, is_key, read_pin, to_document

LOCK_FILE = "octoflow.lock"


class Locked(NamedTuple):
    """`registry` is a URL, or a path from the lock file's folder. `dependencies` are keys."""

    pin: Pin
    registry: str
    dependencies: tuple[str, ...]


class Lock:
    """`uses` has a version for each name, and `modules` is by NAME@VERSION, so that versions can live side by side."""

    def __init__(self) -> None:
        self.uses: dict[str, str] = {}
        self.modules: dict[str, Locked] = {}

    @classmethod
    def read(cls, data: bytes, where: str) -> Lock:
        fields, lock = from_document(data, where), cls()
        try:
            lock.uses = dict(fields["uses"].items())
            for key, own in fields["modules"].items():
                if not is_key(key) or not isinstance(own["registry"], str):
                    raise RegistryError(f"{key!r} is not NAME@VERSION with a registry")
                name, _, version = key.partition("@")
                pin = read_pin(name, own | {"version": version})
                lock.modules[key] = Locked(pin, own["registry"], tuple(own["dependencies"]))
            lock.needed()
        except KeyError as error:
            raise RegistryError(f"{where} is damaged: it lacks {error}") from None
        except (TypeError, AttributeError):
            raise RegistryError(f"{where} is damaged: its contents make no sense") from None
        except RegistryError as error:
            raise RegistryError(f"{where} is damaged: {error}") from None
        return lock

    def needed(self) -> dict[str, Locked]:
        """The modules that `uses` leads to."""
        found: dict[str, Locked] = {}
        pending = [f"{name}@{version}" for name, version in self.uses.items()]
        while pending:
            if (key := pending.pop()) not in found:
                found[key] = self.modules[key]
                pending += found[key].dependencies
        return dict(sorted(found.items()))

    def document(self) -> bytes:
        modules = {
            key: {"sha256": own.pin.sha256, "registry": own.registry, "dependencies": own.dependencies}
            for key, own in self.needed().items()
        }
        return to_document({"format": FORMAT, "uses": dict(sorted(self.uses.items())), "modules": modules})
