"""A registry that is a git repository, on its default branch.

The work is done with plumbing in a bare clone, so nothing of the repository is checked out, and none of its links,
filters or attributes takes effect. A push that is not a fast-forward fails, which is what lets only one publisher win.
"""

from __future__ import annotations

import os
import random
import re
import subprocess
import tempfile
import time
from contextlib import nullcontext
from urllib.parse import urlsplit

from octoflow.registry.release import MOST_BYTES, RELEASE_FILE, RegistryError
from octoflow.registry.store import MARKER, MARKER_TEXT, FolderRegistry, Registry, turn_at

_SCHEMES = ("https", "ssh", "http", "git", "file")
_SHORT_SSH = re.compile(r"\w[\w.-]*@\w[\w.-]*:[^-:].*")
_LONGEST_SECONDS = 600
_MOST_PUSHES = 30
# A hook that runs OctoFlow has these, which would send every command to the hook's own repository.
_LOCAL_VARIABLES = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"}
_LOCAL_VARIABLES |= {"GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE", "GIT_QUARANTINE_PATH"}
_NO_IDENTITY = ("-c", "user.name=OctoFlow", "-c", "user.email=")
# A repository with a working tree takes the push as a pull, unless it has changes of its own.
_INTO_WORKING_TREE = "--receive-pack=git -c receive.denyCurrentBranch=updateInstead receive-pack"


def is_url(location: str) -> bool:
    return "://" in location or bool(_SHORT_SSH.fullmatch(location))


def open_registry(location: str) -> Registry:
    """Use it in a `with`."""
    if not location.isprintable():
        raise RegistryError("the registry's location has a character that cannot be printed")
    if is_url(location):
        return GitRegistry(location, _checked_url(location))
    if not os.path.isdir(location):
        raise RegistryError(f"there is no registry {location!r}: give a git URL, or a folder, which may be empty")
    inside = set(os.listdir(location))
    if ".git" in inside or {"HEAD", "objects", "refs"} <= inside:
        return GitRegistry(location, os.path.realpath(location))
    return FolderRegistry(location)


def _checked_url(url: str) -> str:
    if _SHORT_SSH.fullmatch(url):
        return url
    try:
        parts = urlsplit(url)
    except ValueError:
        raise RegistryError("the registry's URL is malformed") from None
    if not url.startswith(tuple(f"{own}://" for own in _SCHEMES)) or parts.netloc.startswith("-"):
        raise RegistryError(f"a registry's URL starts with one of {', '.join(f'{own}://' for own in _SCHEMES)}")
    if parts.password or parts.query or (parts.username and parts.scheme != "ssh"):
        raise RegistryError("a registry's URL goes into the lock file, so leave the login to git's credential helper")
    return url


class GitRegistry(Registry):
    def __init__(self, location: str, remote: str) -> None:
        super().__init__(location)
        self._remote = remote
        self._scratch = tempfile.TemporaryDirectory(prefix="octoflow-", ignore_cleanup_errors=True)
        self._clone = os.path.join(self._scratch.name, "clone")
        self._environment = {name: value for name, value in os.environ.items() if name not in _LOCAL_VARIABLES}
        self._environment.setdefault("GIT_ALLOW_PROTOCOL", ":".join(_SCHEMES))
        try:
            self._git("clone", "--bare", "--quiet", "--no-local", "--no-tags", "--template=", "--", remote, self._clone)
            self._branch = self._git("symbolic-ref", "HEAD").decode().strip()
            self._look()
            if not self._tip and self._git("for-each-ref", "--count=1"):
                raise RegistryError(f"the HEAD of {location} names no branch that it has")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._scratch.cleanup()

    def entries(self) -> list[str]:
        return self._entries

    def read(self, path: str) -> bytes:
        if int(self._git("cat-file", "-s", f"{self._tip}:{path}")) > MOST_BYTES:
            raise RegistryError(f"{path} in {self.location} is larger than {MOST_BYTES >> 20} MiB")
        return self._git("cat-file", "blob", f"{self._tip}:{path}")

    def create(self, key: str, document: bytes) -> bool:
        is_local = os.path.isabs(self._remote) or self._remote.startswith("file://")
        with turn_at(self._remote.removeprefix("file://")) if is_local else nullcontext():
            self._fetch()
            for attempt in range(_MOST_PUSHES):
                if key in self._entries:
                    return False
                change = f"{self._commit(key, document)}:{self._branch}"
                try:
                    self._git("push", "--quiet", *[_INTO_WORKING_TREE] * is_local, "--", self._remote, change)
                    return True
                except RegistryError:
                    time.sleep(random.uniform(0.05, 0.1 * (attempt + 1)))  # the winner may still hold the branch
                    if not self._fetch():
                        raise
        raise RegistryError(f"{self.location} kept changing; try again")

    def _fetch(self) -> bool:
        """Whether the branch has moved."""
        before = self._tip
        self._git("fetch", "--quiet", "--no-tags", "--", self._remote, "+refs/heads/*:refs/heads/*")
        self._look()
        return self._tip != before

    def _look(self) -> None:
        self._tip = self._git("rev-parse", "--verify", "--quiet", "HEAD", may_fail=True).decode().strip()
        listing = self._git("ls-tree", "--name-only", "-z", self._tip) if self._tip else b""
        self._entries = listing.decode(errors="replace").split("\0")[:-1]

    def _commit(self, key: str, document: bytes) -> str:
        self._git("read-tree", self._tip or "--empty")
        files = {f"{key}/{RELEASE_FILE}": document} | ({} if MARKER in self._entries else {MARKER: MARKER_TEXT})
        for path, data in files.items():
            blob = self._git("hash-object", "-w", "--stdin", given=data).decode().strip()
            self._git("update-index", "--add", "--cacheinfo", f"100644,{blob},{path}")
        tree = self._git("write-tree").decode().strip()
        identity = () if self._git("var", "GIT_COMMITTER_IDENT", may_fail=True) else _NO_IDENTITY
        parents = ("-p", self._tip) if self._tip else ()
        return self._git(*identity, "commit-tree", *parents, tree, given=f"Publish {key}\n".encode()).decode().strip()

    def _git(self, *words: str, given: bytes = b"", may_fail: bool = False) -> bytes:
        command = ["git", *([] if words[0] == "clone" else [f"--git-dir={self._clone}"]), *words]
        try:
            done = subprocess.run(
                command, input=given, capture_output=True, env=self._environment, timeout=_LONGEST_SECONDS, check=False
            )
        except FileNotFoundError:
            raise RegistryError(f"{self.location} is a git repository, and git is not installed") from None
        except subprocess.TimeoutExpired:
            raise RegistryError(f"git had no answer from {self.location} in {_LONGEST_SECONDS} s") from None
        if done.returncode and not may_fail:
            raise RegistryError(f"git failed on {self.location}:\n{done.stderr.decode(errors='replace').strip()}")
        return done.stdout
