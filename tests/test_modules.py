"""The installed plugins' compiled modules, alone and together. Needs no network."""

import importlib
import re
import sys

import pytest
import torch

import kernelyard_toolkit as toolkit
from kernelyard_testing import needs_gpu
from kernelyard_testing.processes import PLUGINS, QUICK_BUILD, SMOKE, run


def binary(plugin):
    return importlib.import_module(f"kernelyard.{plugin}._C").__file__


@pytest.mark.parametrize("plugin", PLUGINS)
def test_links_neither_torch_nor_cuda(plugin):
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", binary(plugin), LC_ALL="C"))
    assert "libc.so.6" in needed
    assert not [name for name in needed if re.search("torch|c10|cuda", name)]


@pytest.mark.parametrize("plugin", PLUGINS)
def test_exports_only_its_entry_point(plugin):
    assert run("nm", "-D", "--defined-only", "-j", binary(plugin)).split() == ["PyInit__C"]


def test_import_is_silent_and_leaves_cuda_alone():
    code = f"""
import ctypes, torch
from kernelyard import {", ".join(PLUGINS)}
assert not torch.cuda.is_initialized()
if {toolkit.driver_major()}:
    NOT_INITIALIZED = 3
    count = ctypes.byref(ctypes.c_int())
    assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(count) == NOT_INITIALIZED
"""
    assert run(sys.executable, "-c", code) == ""


def test_our_sort_and_torchs_share_a_process(device):
    from kernelyard.splat_raster import bin_tiles

    for plugin in PLUGINS:
        assert (
            importlib.import_module(f"kernelyard.{plugin}").backend(device).startswith(device.type)
        )
    depths = torch.rand(1_000_000, device=device)
    means = torch.full((len(depths), 2), 8.0, device=device)
    for _ in range(2):
        order = bin_tiles(means, torch.ones_like(means).int(), depths, 16, 16).indices
        assert torch.equal(order.long(), depths.argsort(stable=True))


@pytest.mark.parametrize(
    "mode", ["cpu", *(pytest.param(m, marks=needs_gpu) for m in ("cuda", "cuda-graph"))]
)
def test_all_plugins_from_a_cold_start(mode):
    assert run(sys.executable, SMOKE, mode, *PLUGINS).count("__init__.py") == len(PLUGINS)


@pytest.mark.skipif(toolkit.driver_major() != 12, reason="needs a CUDA 12 driver")
def test_on_a_cuda_12_driver():
    assert run(sys.executable, SMOKE, "cuda", *PLUGINS).count("__init__.py") == len(PLUGINS)


@pytest.fixture
def complaint(sources, tmp_path, torch_path):
    """Builds a plugin with the tools at hand, and returns how it fails on a CUDA tensor."""

    def build_and_run(**settings):
        pip = ("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index")
        run(
            sys.executable,
            *pip,
            "--target",
            tmp_path / "site",
            sources / "packages/fastblend",
            **settings,
        )
        path = f"{tmp_path / 'site'}:{torch_path}"
        return run(sys.executable, SMOKE, "cuda", "fastblend", fails=True, PYTHONPATH=path)

    return build_and_run


@needs_gpu
def test_a_cpu_only_build_refuses_cuda_tensors(complaint):
    assert "is a CPU-only build (KERNELYARD_CUDA=0)" in complaint(**QUICK_BUILD)


@needs_gpu
@pytest.mark.skipif(not toolkit.system_nvccs(), reason="needs nvcc on PATH")
def test_a_build_for_another_gpu_names_this_one_and_the_fix(complaint):
    major, minor = torch.cuda.get_device_capability()
    other = "9.0" if major == 8 else "8.0"
    said = complaint(TORCH_CUDA_ARCH_LIST=other, CXXFLAGS="-O0")
    assert f"cannot run on {torch.cuda.get_device_name()}" in said
    assert f"built for {other}; reinstall with TORCH_CUDA_ARCH_LIST={major}.{minor}" in said
