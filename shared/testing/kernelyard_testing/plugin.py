"""The pytest plugin: fixtures for devices, and options for the tests that are off by default."""

import signal
import uuid

import pytest
import torch

from . import BACKENDS, needs_gpu, use_backend
from .private_names import import_plugins_without
from .racecheck import multiply_in_float32

pytest.register_assert_rewrite("kernelyard_testing.contract")

_CUDA = pytest.param("cuda", marks=needs_gpu)
_OPT_IN = ("huge", "install", "portability")


def pytest_addoption(parser):
    for marker in _OPT_IN:
        parser.addoption(f"--{marker}", action="store_true", help=f"run the tests marked {marker}")
    parser.addoption("--cases", type=int, default=25, help="for each property and back end (25)")
    parser.addoption("--first-case", type=int, default=0, help="the number of the first of them")
    parser.addoption(
        "--without-private-names",
        metavar="REGEX",
        help="import the plugins as if torch lacked these of its private names",
    )
    parser.addoption(
        "--float32-products",
        action="store_true",
        help="keep torch from its half-precision matrix products on a GPU, where racecheck aborts",
    )


def pytest_configure(config):
    if pattern := config.getoption("--without-private-names"):
        import_plugins_without(pattern)
    if config.getoption("--float32-products"):
        multiply_in_float32("CUDA")
    # A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    """Makes `-k cuda` choose every test that needs a GPU, whatever its name."""
    if any(mark == needs_gpu.mark for mark in item.iter_markers("skipif")):
        item.extra_keyword_matches.add("cuda")


def pytest_runtest_setup(item):
    for marker in _OPT_IN:
        if item.get_closest_marker(marker) and not item.config.getoption(marker):
            pytest.skip(f"needs --{marker}")
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", _CUDA])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    yield from use_backend(request.param, monkeypatch)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    """Keeps the spare copies of scenes' records out of the user's cache, and of other tests'."""
    folder = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setenv("KERNELYARD_CACHE", str(folder))
