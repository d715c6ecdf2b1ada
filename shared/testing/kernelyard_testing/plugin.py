"""The pytest plugin: fixtures for devices, and options for the tests that are off by default."""

import pytest
import torch

from . import needs_gpu

pytest.register_assert_rewrite("kernelyard_testing.contract")

_CUDA = pytest.param("cuda", marks=needs_gpu)
_OPT_IN = ("huge", "portability")


def pytest_addoption(parser):
    for marker in _OPT_IN:
        parser.addoption(f"--{marker}", action="store_true", help=f"run the tests marked {marker}")


def pytest_runtest_setup(item):
    for marker in _OPT_IN:
        if item.get_closest_marker(marker) and not item.config.getoption(marker):
            pytest.skip(f"needs --{marker}")
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", _CUDA])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=["baseline", "avx2", "avx512", _CUDA])
def backend(request, monkeypatch):
    """A device for each set of kernels. New memory is poisoned, so unwritten results show."""
    if request.param != "cuda":
        levels = ["DEFAULT", "AVX2", "AVX512"]
        best = torch.backends.cpu.get_cpu_capability()
        if ["baseline", "avx2", "avx512"].index(request.param) > (
            levels.index(best) if best in levels else 0
        ):
            pytest.skip(f"needs a processor with {request.param}")
        monkeypatch.setenv("KERNELYARD_SIMD", request.param)
    torch.use_deterministic_algorithms(True, warn_only=True)  # fills torch.empty with NaN
    yield torch.device("cuda" if request.param == "cuda" else "cpu")
    torch.use_deterministic_algorithms(False)
