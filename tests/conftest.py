import os
import sys
from pathlib import Path

import pytest

import kernelyard_toolkit as toolkit
from kernelyard_compilers import HostCompiler
from kernelyard_testing.processes import EmptyEnvironment, copy_sources


@pytest.fixture(scope="session", autouse=True)
def _kept_objects(tmp_path_factory):
    """All the tests' builds share one folder of objects. Under nox it is that of nox's builds."""
    folder = os.environ.get("KERNELYARD_BUILD_DIR") or tmp_path_factory.mktemp("objects")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELYARD_BUILD_DIR", str(Path(folder).resolve()))
        yield


@pytest.fixture(scope="session")
def own_nvcc(_kept_objects):
    """An nvcc of this machine's that works, or None."""
    trials = Path(os.environ["KERNELYARD_BUILD_DIR"], "trials")
    return toolkit.first_usable(toolkit.system_nvccs(), HostCompiler(), trials)[0]


@pytest.fixture
def sources(tmp_path):
    return copy_sources(tmp_path / "a checkout")


@pytest.fixture
def environment(tmp_path):
    return EmptyEnvironment(tmp_path / "environment")


@pytest.fixture(scope="session")
def torch_path(tmp_path_factory):
    """A folder for PYTHONPATH with this Python's packages, torch among them, but no plugin."""
    folder = tmp_path_factory.mktemp("libraries")
    for site in (Path(entry) for entry in sys.path if entry.endswith("-packages")):
        for package in site.glob("*"):
            if "kernelyard" not in package.name and not (folder / package.name).exists():
                (folder / package.name).symlink_to(package)
    return folder
