"""The ways to install a plugin, into an environment without torch.

The tests marked `install` are slow, and have a nox session of their own. Each of their builds is
isolated, as pip's are by default.
"""

import math
import sys
import zipfile

import pytest

from kernelyard_testing.processes import PLUGINS, QUICK_BUILD, SMOKE, copy_sources, run

pytestmark = pytest.mark.xdist_group("dist")


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """Each plugin's sdist, and the wheel that is built from that sdist."""
    sources = copy_sources(tmp_path_factory.mktemp("sources"))
    for plugin in PLUGINS:
        build = "-m", "build", "--no-isolation", "--outdir=dist", f"packages/{plugin}"
        run(sys.executable, *build, cwd=sources, **QUICK_BUILD)
    return sources / "dist"


@pytest.fixture
def smoke(environment, torch_path):
    """Runs plugins with no GPU, and no compiler or other program on PATH."""

    def run_plugins(*plugins, mode="cpu", **options):
        variables = {"PYTHONPATH": torch_path, "PATH": "", "CUDA_VISIBLE_DEVICES": ""}
        return run(environment.python, SMOKE, mode, *plugins, **variables, **options)

    return run_plugins


def test_each_wheel_owns_only_its_own_folder(dist):
    for plugin in PLUGINS:
        (wheel,) = dist.glob(f"kernelyard_{plugin}-*.whl")
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
        package = f"kernelyard/{plugin}/"
        assert all(name.startswith((package, f"kernelyard_{plugin}-")) for name in names)
        assert {package + n for n in ("py.typed", "_C.pyi", "_runtime/native.py")} <= set(names)


@pytest.mark.install
@pytest.mark.parametrize("plugin", PLUGINS)
def test_each_plugin_alone_and_all_but_it(dist, environment, smoke, plugin):
    environment.pip("install", "--no-deps", *dist.glob(f"*{plugin}*.whl"))
    assert str(environment.folder) in smoke(plugin)
    environment.pip("install", "--no-deps", *dist.glob("*.whl"))
    environment.pip("uninstall", "--yes", f"kernelyard-{plugin.replace('_', '-')}")
    said = smoke(*(other for other in PLUGINS if other != plugin), plugin, fails=True)
    assert said.count(f"{environment.folder}/lib") == len(PLUGINS) - 1
    assert f"No module named 'kernelyard.{plugin}'" in said


def test_all_plugins_in_every_order(dist, environment, smoke):
    environment.pip("install", "--no-deps", *dist.glob("*.whl"))
    said = smoke(*PLUGINS, mode="every-order")
    assert said.count(str(environment.folder)) == len(PLUGINS) * math.factorial(len(PLUGINS))


def test_a_cpu_only_build_says_so(dist, environment, torch_path):
    environment.pip("install", "--no-deps", *dist.glob("*fastblend*.whl"))
    code = "from kernelyard import fastblend; fastblend.backend('cuda')"
    said = run(environment.python, "-c", code, fails=True, PYTHONPATH=torch_path)
    assert "kernelyard.fastblend is a CPU-only build (KERNELYARD_CUDA=0)" in said


@pytest.mark.install
def test_from_an_sdist(dist, environment, smoke):
    environment.pip("install", "--no-deps", *dist.glob("*pointops_rpe*.tar.gz"), **QUICK_BUILD)
    assert str(environment.folder) in smoke("pointops_rpe")


@pytest.mark.install
def test_from_git(sources, environment, smoke):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *command, cwd=sources)
    url = f"git+{sources.as_uri()}#subdirectory=packages/splat_raster"
    environment.pip("install", "--no-deps", url, **QUICK_BUILD)
    assert str(environment.folder) in smoke("splat_raster")


@pytest.mark.install
def test_editable_sees_edits_to_the_shared_runtime(sources, environment, smoke):
    environment.pip("install", "--no-deps", "-e", sources / "packages/addernet", **QUICK_BUILD)
    with (sources / "shared/runtime/native.py").open("a") as file:
        file.write("print('edited')\n")
    said = smoke("addernet")
    assert "edited" in said
    assert str(sources) in said


@pytest.mark.install
def test_from_a_path_without_links_and_with_stale_build_files(sources, environment, smoke):
    package = sources / "packages/fastblend"
    link = package / "src/kernelyard/fastblend/_runtime"
    target = link.readlink()
    link.unlink()
    link.write_text(str(target))  # as Git for Windows checks a link out
    said = environment.pip("install", "--no-deps", "-e", package, fails=True, **QUICK_BUILD)
    assert "core.symlinks" in said

    doomed = link.with_name("doomed.py")
    doomed.touch()
    environment.pip("install", "--no-deps", package, **QUICK_BUILD)
    assert list(environment.folder.rglob("doomed.py"))
    doomed.unlink()
    environment.pip("install", "--no-deps", package, **QUICK_BUILD)
    assert not list(environment.folder.rglob("doomed.py"))
    assert str(environment.folder) in smoke("fastblend")
