"""`publish`, `add`, `remove` and `restore`, and how `use` finds what they pin."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import octoflow as api
from octoflow.app import build_app, open_app
from octoflow.compiler import CompileError, Request
from octoflow.editor.asking import Question
from octoflow.folders import flow_files
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.registry import evidence
from octoflow.registry.git import open_registry
from octoflow.registry.packing import pack
from octoflow.registry.project import Project
from octoflow.registry.publishing import publish
from octoflow.registry.release import RegistryError, Release
from octoflow.run import run_unit
from octoflow.services import Bridge
from octoflow.testing import Suite, run_tests

ROOT = Path(__file__).parent.parent
KINDS = ["folder", "bare", "working", "url"]
NEEDS = {
    'let NAME = "a" + ".txt"\nfn f() return read_file(NAME) end': ["read=a.txt"],
    'var name = "a"\nfn f() return read_file(name) end\nfn g(n) name = n end': ["read"],
    'fn f(p) return read_file(p) + read_file("a") end': ["read"],
    "fn f(names) return map_each(names, env) end": ["env"],
    'fn f(n) if n > 0 return f(n - 1) end return fn() exec("ls", "-l") end end': ["exec=ls"],
    'fn f(t) emit(t, "out.csv") end\nfn g(t) emit(t, "-") end': ["write=out.csv"],
    'use http\nfn f() return http_request("GET", "http://127.0.0.1:9/x") end': ["net=127.0.0.1:9"],
    "use sqlite\nfn f(path, only) return sqlite_open(path, only) end": ["read", "write"],
    "fn f(name) return host_call(name, []) end": ["env", "exec", "ffi", "net", "read", "write"],
    "use dates\nuse random\nuse autotune\nfn f(a) return sum(a) end": [],
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, compiler):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def new_registry(kind="folder", name="registry"):
    os.mkdir(name)
    if kind != "folder":
        subprocess.run(["git", "init", "-q", *["--bare"] * (kind != "working"), "--", name], check=True)
    return Path(name).absolute().as_uri() if kind == "url" else name


def put(location, name, version, text, dependencies=(), **files):
    files = {f"{name}.flow": text} | {f"{path}.flow": own for path, own in files.items()}
    release = Release(name, version, files, tuple(own.pin for own in dependencies), ())
    with open_registry(location) as registry:
        assert registry.create(release.key, release.document())
    return release


def add(*wanted, location="registry", folder=""):
    with Project(folder) as project:
        return project.add(list(wanted), location)


def restore(folder=""):
    with Project(folder) as project:
        return [own.key for own in project.restore()]


def output_of(compiler, request):
    output = bytearray()
    run_unit(compiler, compiler.unit(request), Bridge(Permissions(), []), output.extend, KernelOptions("cpu"))
    return output.decode().strip()


def published(compiler, path, version="1.0.0", location="registry"):
    said, suite = [], Suite(compiler, KernelOptions(), Request(""), Permissions())
    with open_registry(location) as registry:
        release, is_new = publish(suite, path, version, [], registry, said.append)
    return is_new, json.loads(Path(location, release.key, "module.json").read_text()), "\n".join(said)


def test_the_pages_example(octoflow, lavapipe):
    page = (ROOT / "docs/modules.md").read_text()
    shutil.copytree(ROOT / "examples/modules", "examples/modules")
    main, intent = (re.search(rf"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("flow", "yaml"))
    write({"main.flow": main, "job.yaml": intent, "p.csv": "1\n3\n5\n"})
    new_registry(name="shelf")
    for line in re.search(r"```sh\n(.*?)```", page, re.S)[1].splitlines()[1:]:
        assert octoflow(*shlex.split(line, comments=True)[1:])[0] == 0
    assert octoflow("main.flow") == (0, main.rpartition("// ")[2], "")
    assert "rescale(top): Maps the lowest value to 0" in octoflow("prompt")[1]
    assert octoflow("intent", "job.yaml", "--run", "--allow-read")[1].split() == ["0", "50", "100"]
    record = json.loads(Path("shelf/scaling@1.0.0/module.json").read_text())
    assert (record["tests"]["device"]["ran_on_device"], record["tests"]["device"]["is_hardware"]) == (1, False)
    assert set(record["benchmarks"]["scaling_test.flow bench_rescale"]) == {"cpu", "device"}
    hashed = {name: record[name] for name in ("format", "name", "version", "needs", "dependencies", "files")}
    assert hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest() in Path("octoflow.lock").read_text()
    assert octoflow("remove", "scaling")[0] == 0
    assert (octoflow("main.flow")[0], os.listdir("flow_modules")) == (2, [".gitignore"])


def test_a_missing_device_is_said_and_recorded(octoflow):
    words = "publish", ROOT / "examples/modules/scaling.flow", "1.0.0", "--registry", new_registry()
    assert octoflow(*words, "--device", "gpu", env={"VK_ICD_FILENAMES": os.devnull})[0] == 1
    assert not tree("registry")
    status, output, _ = octoflow(*words, env={"VK_ICD_FILENAMES": os.devnull})
    record = json.loads(Path("registry/scaling@1.0.0/module.json").read_text())
    assert (status, record["tests"]["device"]) == (0, {"name": None, "passed": 0, "ran_on_device": 0, "fell_back": 0})
    assert "NOT RUN" in output
    assert [set(own) for own in record["benchmarks"].values()] == [{"cpu"}]


def test_publishing(compiler, system_lavapipe):
    module = 'use "parts/one"\nkernel wide() -> int return shared_array(8192, one())[0] end\n'
    tests = "use m\nfn test_host() assert(one() == 1) end\nfn test_wide() assert(wide(grid=1) == [1]) end\n"
    write({"m.flow": module, "parts/one.flow": "fn one() return 1 end", "notes.flow": "", "other_test.flow": ""})
    new_registry()
    with pytest.raises(RegistryError, match="no test uses"):
        published(compiler, "m.flow")
    write({"m_test.flow": tests + 'fn test_place() assert(gpu_info().name == "cpu") end'})
    with pytest.raises(evidence.TestsFailed, match=r"FAIL on llvmpipe.* test_place"):
        published(compiler, "m.flow")
    assert not tree("registry")

    write({"m_test.flow": tests})
    is_new, record, said = published(compiler, "m.flow")
    assert (is_new, list(record["files"])) == (True, ["m.flow", "parts/one.flow"])
    assert "2 passed; 0 ran on it, 1 fell back to the CPU, 1 sent it no work" in said
    assert [set(own) for own in record["benchmarks"].values()] == [{"cpu"}] * 2
    before = tree("registry")
    assert not published(compiler, "m.flow")[0]
    write({"parts/one.flow": "fn one() return 1 end\n"})
    with pytest.raises(RegistryError, match="never changes"):
        published(compiler, "m.flow")
    assert tree("registry") == before

    os.mkdir("user")
    add("m", folder="user")
    write({"user/n.flow": "use m\nfn two() return 2 * one() end", "user/n_test.flow": "use n\nfn test_two() two() end"})
    with pytest.raises(RegistryError, match=r"publish that same module"):
        published(compiler, "user/n.flow", location=new_registry(name="other"))
    pins = published(compiler, "user/n.flow")[1]["dependencies"]
    assert pins == {"m": {"version": "1.0.0", "sha256": record["sha256"]}}


def test_the_permissions_of_every_function_are_recorded(compiler):
    for text, needs in NEEDS.items():
        write({"m.flow": text})
        assert pack(compiler, "m.flow", "1.0.0").needs == tuple(f"--allow-{own}" for own in needs), text


def test_what_cannot_be_packed(compiler):
    write({"secret.flow": "", "a/up.flow": 'use "../secret"', "a/linked.flow": "use link", "a/dates.flow": ""})
    write({"a/Big.flow": "", "a/fine.flow": "", "a/bad.flow": "print(sum([1]) |> select(a))"})
    os.symlink("../secret.flow", "a/link.flow")
    for name, reason in {
        "up": "outside",
        "linked": "a link",
        "dates": "standard library",
        "Big": "cannot name",
    }.items():
        with pytest.raises(RegistryError, match=reason):
            pack(compiler, f"a/{name}.flow", "1.0.0")
    for version in ("1.0", "01.0.0", "../1.0.0", "1.0.0\n"):
        with pytest.raises(RegistryError, match="not a version"):
            pack(compiler, "a/fine.flow", version)
    with pytest.raises(CompileError):
        pack(compiler, "a/bad.flow", "1.0.0")


@pytest.mark.parametrize("kind", KINDS)
def test_one_publisher_of_a_version_wins(kind, monkeypatch):
    location, start = new_registry(kind, "-a $(b);c" if kind == "bare" else "registry"), threading.Barrier(4)
    if kind == "url":  # as for publishers on two machines
        monkeypatch.setattr("octoflow.registry.git.turn_at", lambda _: threading.Lock())
    rivals = [Release(name, "1.0.0", {f"{name}.flow": f"// {at}"}, (), ()) for at, name in enumerate("aaab")]

    def compete(release):
        with open_registry(location) as registry:
            start.wait()
            return registry.create(release.key, release.document())

    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(compete, rivals))
    assert (sum(won), won[3]) == (2, True)
    with open_registry(location) as registry:
        assert sorted(registry.entries()) == ["a@1.0.0", "b@1.0.0", "octoflow-registry.json"]
    assert add("a", location=location) == [rivals[won.index(True)]]
    shutil.rmtree("flow_modules")
    assert restore() == ["a@1.0.0"]
    assert kind != "working" or not subprocess.check_output(["git", "-C", location, "status", "--porcelain"])


def test_a_refused_push_leaves_nothing():
    write({f"{new_registry('bare')}/hooks/pre-receive": "#!/bin/sh\necho closed >&2\nexit 1\n"})
    os.chmod("registry/hooks/pre-receive", 0o755)
    before = tree("registry")
    with pytest.raises(RegistryError, match="closed"):
        put("registry", "a", "1.0.0", "")
    assert tree("registry") == before


def test_odd_locations_never_reach_git(monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("git was run"))
    for location in ("--upload-pack=x", "ext::x", "ext::x ://", "ssh://-oX=y/z", "-u://x", "https://u:key@127.0.0.1/r"):
        with pytest.raises(RegistryError) as refusal:
            open_registry(location)
        assert "key" not in str(refusal.value)


@pytest.fixture
def project():
    new_registry()
    old = put("registry", "base", "1.9.0", "fn level() return 1 end")
    put("registry", "base", "1.10.0", "fn level() return 2 end")
    text = 'use base\nuse dates\nuse "lib/part"\nprint("ran")\nfn tens() return part() * level() end'
    put("registry", "top", "1.0.0", text, [old], **{"lib/part": "fn part() return 10 end"})
    add("top", "base")
    write({"src/main.flow": "use top\nuse base\nfn total() return tens() + level() end\nprint(total())"})
    return Request("src/main.flow")


def test_every_tool_finds_added_modules(compiler, project, capfd):
    assert capfd.readouterr().out == ""
    write({"shadows/dates.flow": "mistake", "src/a_test.flow": "use main\nfn test_total() assert(total() == 12) end"})
    assert output_of(compiler, project) == "ran\n12"
    assert output_of(compiler, project.changed(include=("shadows",))) == "ran\n12"
    assert output_of(compiler, Request(os.path.abspath(project.path))) == "ran\n12"
    assert [own.passed for own in run_tests(["src"])] == [True]
    assert api.load("src/main.flow").total() == 12
    assert api.compile("use base\nfn f() return level() end").f() == 2
    assert Question(project, "mistakes").ask() == []
    assert not [path for path in flow_files(["."]) if "flow_modules" in path]
    Path("main.app").write_bytes(build_app(compiler, project)[0])
    shutil.rmtree("flow_modules")
    assert output_of(compiler, open_app(Request("main.app"))) == "ran\n12"


def test_other_programs_load_none_of_this(octoflow, project):
    imports = octoflow("main.flow", source="use dates\nprint(1)", env={"PYTHONPROFILEIMPORTTIME": "1"})[2]
    assert ("octoflow.compiler.search" in imports, "octoflow.registry" in imports) == (True, False)


def test_a_fresh_checkout_restores_what_was_pinned(compiler, project):
    put("registry", "top", "2.0.0", "")
    os.mkdir("elsewhere")
    for name in ("registry", "src", "octoflow.lock"):
        shutil.move(name, "elsewhere")
    with pytest.raises(CompileError, match="octoflow restore"):
        compiler.unit(Request("elsewhere/src/main.flow"))
    assert restore("elsewhere/src") == ["base@1.10.0", "base@1.9.0", "top@1.0.0"]
    assert (restore("elsewhere"), output_of(compiler, Request("elsewhere/src/main.flow"))) == ([], "ran\n12")


@pytest.mark.parametrize("path", ["top@1.0.0/lib/part.flow", "base@1.9.0/module.json", "top@1.0.0/dates.flow"])
def test_a_changed_copy_is_refused_and_kept(compiler, project, path):
    compiler.unit(project)  # which stores it
    forged = Release("base", "1.9.0", {"base.flow": "fn level() return 1 end"}, (), ("--allow-net",)).document()
    write({f"flow_modules/{path}": forged.decode() if path.endswith("json") else "fn part() return 0 end"})
    before = tree("flow_modules")
    with pytest.raises(CompileError, match=f"{path}:1:1: error.changed-module"):
        compiler.unit(project)
    with pytest.raises(RegistryError, match="the copy is not what"):
        restore()
    with Project() as own:
        own.remove(["top"])
    assert Path("flow_modules", path).read_bytes() == before[Path("flow_modules", path)]


def test_a_changed_registry_is_refused(project):
    shutil.rmtree("flow_modules")
    file, lock = Path("registry/base@1.9.0/module.json"), Path("octoflow.lock").read_text()
    rehashed = Release("base", "1.9.0", {"base.flow": "exit(0)"}, (), ()).document()
    for document in (file.read_bytes().replace(b"return 1", b"return 7"), rehashed):
        file.write_bytes(document)
        for attempt in (restore, lambda: add("top"), lambda: add("base@1.9.0")):
            with pytest.raises(RegistryError, match="hash"):
                attempt()
    assert (Path("octoflow.lock").read_text(), os.path.exists("flow_modules")) == (lock, False)


def test_nothing_escapes_its_folder(compiler):
    new_registry()
    paths = ["../x", f"{os.getcwd()}/x", "a/../../x", "..\\x", "c:/x", "a//x", ".git/x", "nul", "M", "m.flow/x", "\0"]
    for at, path in enumerate([*paths, "flow_modules/a@1.0.0/a"]):
        put("registry", "m", f"1.0.{at}", "", **{path: ""})
        with pytest.raises(RegistryError, match="is refused"):
            add(f"m@1.0.{at}")
    for wanted in ("../m", "m@../1", "m@", "-m"):
        with pytest.raises(RegistryError, match=r"cannot name|not a version"):
            add(wanted)
    assert os.listdir() == ["registry"]
    put("registry", "m", "2.0.0", 'use "../../secret"')
    add("m")
    write({"secret.flow": "", "main.flow": "use m"})
    with pytest.raises(CompileError, match="outside it"):
        compiler.unit(Request("main.flow"))
    os.rename("flow_modules", "moved")
    os.symlink("moved", "flow_modules")
    with pytest.raises(RegistryError, match="is a link"):
        restore()


def test_damaged_and_newer_files(compiler, project):
    lock = Path("octoflow.lock").read_text()
    Path("octoflow.lock").write_bytes(b"\xef\xbb\xbf" + lock.replace("\n", "\r\n").encode())
    assert (restore(), output_of(compiler, project)) == ([], "ran\n12")
    damage = {
        lock.replace('"format": 1', '"format": 2'): "has format 2",
        lock.replace('"base@1.9.0": {', '"../base@1.9.0": {'): "is not NAME@VERSION",
        lock.replace('"top": "1.0.0"', '"top": "1.0.1"'): "lacks 'top@1.0.1'",
        lock.replace('  "uses"', '<<<<<<< HEAD\n  "uses"'): "merge conflict",
        lock[:40]: "not valid JSON",
    }
    for text, reason in damage.items():
        write({"octoflow.lock": text})
        with pytest.raises(RegistryError, match=reason):
            add("top")
        with pytest.raises(CompileError, match=reason):
            compiler.unit(project)
        assert output_of(compiler, Request("a.flow", text="use dates\nprint(1)")) == "1"
    write({"octoflow.lock": lock, "registry/octoflow-registry.json": '{"format": 2}'})
    with pytest.raises(RegistryError, match="has format 2"):
        add("top")
