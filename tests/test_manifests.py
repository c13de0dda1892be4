import json
import shutil
from pathlib import Path

import pytest

from octoflow.compiler import CompileError
from octoflow.store.manifest import Manifest

EXAMPLE = Path(__file__).parent.parent / "examples" / "manifest"
TEXT = (EXAMPLE / "vectors.gcuda").read_text()


@pytest.fixture
def save(tmp_path):
    shutil.copy(EXAMPLE / "vectors.flow", tmp_path)

    def save(old="", new="", encoding="utf-8"):
        assert old in TEXT
        (tmp_path / "m.gcuda").write_bytes(TEXT.replace(old, new, -1 if old == "\n" else 1).encode(encoding))
        return str(tmp_path / "m.gcuda")

    return save


@pytest.mark.parametrize(
    "change",
    [
        ("", ""),
        ("\n", "\r\n", "utf-8-sig"),
        ("", "", "utf-16"),
        ("format", "# about\n---\nformat"),
        ("256MB", "256 MiB"),
        ("[float64]", "[{name: float64}, stdlib/math]"),
        ("    lang: flow\n    source: vectors.flow", "    <<: {lang: Flow, source: .\\vectors.flow}"),
    ],
)
def test_ways_of_writing_one_manifest(save, change):
    manifest = Manifest(save(*change), ())
    sizes = {"memory": 256 << 20, "block_threads": 256, "shared_memory": 16384}
    assert manifest.needs == {"vendor": "any", "features": {"float64"}} | sizes
    assert [(each.name, Path(each.path).name, each.kernel) for each in manifest.entries] == [
        ("add", "vectors.flow", "add"),
        ("scale", "vectors.flow", "scaled"),
    ]
    assert (manifest.version, manifest.warnings) == ("1.0", [])


@pytest.mark.parametrize(
    ("old", "new", "place", "words"),
    [
        ("v1.0", "v2.0", (1, 9), "format 'gcuda-v2.0' is unknown"),
        ("name: vectors\n", "", (1, 1), "needs a value for `name`"),
        ("  memory", "  memroy", (6, 3), "did you mean `memory`"),
        ("  memory", "\tmemory", (6, 1), "never tabs"),
        ("format: ", "format:\xa0", (2, 5), "line 1 has a no-break space"),
        ("256MB", "plenty", (6, 11), "gpu.memory takes a size"),
        ("256MB", "[1]", (6, 11), "not a list"),
        ("lang: flow", "lang: cuda", (9, 11), "compiles only flow"),
        ("vectors.flow", "absent.flow", (10, 13), "there is no file"),
        ("name: scale", "name: add", (12, 11), "two kernels"),
        ("version: 1.0", "name: again", (3, 1), "given twice; line 2"),
        ("block: 256", "block: -1", (20, 26), "whole number"),
        ("65535]", "1, 1]", (22, 18), "three axes"),
        ("[float64]", "[float65]", (23, 16), "did you mean `float64`"),
        ("1.0\ngpu", "!!python/object/apply:os.getcwd []\ngpu", (3, 10), "is not allowed"),
        ("metadata:", "---\nmetadata:", (25, 1), "second document"),
        ("Arithmetic", "\0", (25, 1), "control character"),
        ("Arithmetic on vectors", "[" * 5000, (1, 1), "nested too deeply"),
        ("Arithmetic", "x" * 300_000, (1, 1), "too large"),
        (TEXT, "# nothing\n", (1, 1), "empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_located(save, old, new, place, words):
    with pytest.raises(CompileError) as refused:
        Manifest(save(old, new), ())
    assert words in str(refused.value)
    assert refused.value.diagnostics[0][1:3] == place


def test_aliases_are_not_expanded(save):
    levels = "".join(f"  l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]\n" for n in range(30))
    assert len(Manifest(save("metadata:\n", f"metadata:\n  l0: &l0 [ha]\n{levels}"), ()).metadata) < 3000


def test_what_has_no_meaning_on_vulkan_is_said_and_the_rest_is_built(octoflow, save, lavapipe):
    path = Path(save("  vendor: any", "  compute: 8.6\n  cores: 4096"))
    text = path.read_text().replace("octoflow", "nvcc\n  flags: [-O3]").replace("spirv", "[sm_80]")
    path.write_text(text.replace("[float64]", "[cublas>=11]"))
    status, output, errors = octoflow("kernels", "build", "m.gcuda")
    keys = [line.split()[2] for line in errors.splitlines() if "has no meaning on Vulkan" in line]
    assert keys == ["gpu.compute", "gpu.cores", "build.compiler", "build.arch", "build.flags", "dependencies"]
    assert (status, output.count("built for the CPU and llvmpipe")) == (0, 2)
    shown = json.loads(octoflow("kernels", "show", output.split()[0], "--json")[1])
    assert (shown["name"], shown["manifest"]["name"], shown["manifest"]["version"]) == ("add", "vectors", "1.0")
    assert octoflow("vectors.flow", "--device", "gpu", "--stats", "stats.json")[1] == "[2, 3]\n"
    assert json.loads((path.parent / "stats.json").read_text())["phases"] == {}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("256MB", "100TB", "m.gcuda:6:11: error[unmet-need]: no device meets gpu.memory"),
        ("any", "NVIDIA", "is from mesa"),
        ("block: 256", "block: 99999", "allows 1024 threads"),
        ("entry: scaled", "entry: scald", "did you mean `scaled`"),
    ],
)
def test_needs_are_checked_against_a_device(octoflow, save, lavapipe, old, new, words):
    status, _, errors = octoflow("kernels", "build", Path(save(old, new)).name)
    assert (status, words in errors) == (2, True), errors


def test_kernels_are_checked_against_the_manifest_and_the_device(octoflow, save, lavapipe, tmp_path):
    save("[float64]", "[]")
    assert "add needs float64" in octoflow("kernels", "build", "m.gcuda", env={"OCTOFLOW_MASK_FEATURES": "float64"})[2]
    none = {"VK_ICD_FILENAMES": "/absent.json"}
    assert "--device cpu" in octoflow("kernels", "build", "m.gcuda", env=none)[2]
    assert octoflow("kernels", "build", "m.gcuda", "--device", "cpu", env=none)[0] == 0
    tiled = "kernel add(a: [int])\n  let s = shared_array(4000, 0)\n  a[0] = s[a[1]]\nend\nkernel scaled(a) end\n"
    (tmp_path / "vectors.flow").write_text(tiled)
    assert "of shared memory, which is more" in octoflow("kernels", "build", "m.gcuda")[2]
