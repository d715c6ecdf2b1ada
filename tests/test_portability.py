"""The wheels of `nox -s build`, and builds with PyPI's compiler. These download several GB."""

import re
import sys
import zipfile
from pathlib import Path

import pytest

import kernelyard_toolkit as toolkit
from kernelyard_compilers import HostCompiler
from kernelyard_testing import ROOT
from kernelyard_testing.processes import PLUGINS, SMOKE, path_without_nvcc, run

pytestmark = pytest.mark.portability


def wheel(plugin):
    (path,) = ROOT.glob(f"dist/kernelyard_{plugin}-*.whl")
    return path


def cuobjdump(*arguments):
    tools = (tool for entry in sys.path for tool in Path(entry).glob("nvidia/*/bin/cuobjdump"))
    return run(next(tools), *arguments)


def architectures(binary, kind):
    return set(re.findall(r"\.sm_(\d+)\.", cuobjdump(f"--list-{kind}", binary)))


@pytest.fixture
def binary(plugin, tmp_path):
    with zipfile.ZipFile(wheel(plugin)) as archive:
        (name,) = (name for name in archive.namelist() if ".so" in name)  # no library is copied in
        return archive.extract(name, tmp_path)


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_wheel_needs_only_glibc_2_28_and_is_small_enough_for_pypi(plugin, binary):
    assert wheel(plugin).name.endswith("-manylinux_2_28_x86_64.whl")
    assert wheel(plugin).stat().st_size < 100_000_000
    linked = run("readelf", "--dynamic", "--version-info", binary, LC_ALL="C")
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", linked))) <= 28
    assert not re.search("GLIBCXX|RPATH|RUNPATH", linked)


@pytest.mark.parametrize("plugin", PLUGINS)
def test_cuda_12_code_for_every_family_and_ptx_for_later_ones(binary):
    assert architectures(binary, "elf") == {"75", "80", "86", "89", "90", "100", "120"}
    assert architectures(binary, "ptx") == {"120"}
    versions = re.findall(r"\.version (\d+)", cuobjdump("--dump-ptx", binary))
    assert set(versions) == {"8"}  # CUDA 13 writes 9


@pytest.mark.parametrize("torch", ["torch==2.4.*", "torch"])
def test_the_same_wheels_pass_on_the_oldest_and_newest_torch(torch, environment):
    extras = {"fastblend": "[video]", "splat_raster": "[train]"}
    wheels = (f"{wheel(plugin)}{extras.get(plugin, '')}" for plugin in PLUGINS)
    environment.pip("install", torch, "pytest", "setuptools", *wheels)
    tests = "packages", "tests/test_modules.py"
    said = run(environment.python, "-m", "pytest", "-q", *tests, cwd=ROOT, PYTHONPATH=None)
    assert " passed" in said


def test_builds_with_no_nvcc_on_the_machine(sources, environment, tmp_path, torch_path):
    bare = {"PATH": path_without_nvcc(tmp_path), "CUDA_HOME": None, "TORCH_CUDA_ARCH_LIST": "9.0"}
    said = environment.pip("install", "-v", "--no-deps", sources / "packages/splat_raster", **bare)
    assert "nvidia/cu13/bin/nvcc" in said
    assert all(pin.replace("==", "-") in said for pin in toolkit.pypi_compiler(HostCompiler()))
    assert architectures(next(environment.folder.rglob("_C.*.so")), "elf") == {"90"}
    run(environment.python, SMOKE, "cpu", "splat_raster", PYTHONPATH=torch_path)
