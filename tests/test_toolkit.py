"""How the build chooses its compiler and architectures, and what it says when it cannot."""

import os
import shutil
import sys

import pytest

import kernelyard_toolkit as toolkit
from kernelyard_architectures import choose_archs
from kernelyard_compilers import HostCompiler

CUDA_12_4 = ["50", "70", "75", "80", "86", "89", "90"]
# Answers as an nvcc does, and counts the times that it is asked to compile.
NVCC_SCRIPT = """#!/bin/sh
case "$*" in
    --version) echo "Cuda compilation tools, release {release}, V{release}.1" ;;
    *--dryrun*) echo '#$ TOP={home}' ;;
    *) echo >> '{home}/compiled'; echo 'In file included from a header'; {compiling} ;;
esac
"""
GLIBC_CLASH = 'mathcalls.h(79): error: exception specification is incompatible with "cospi"'


def test_the_default_is_every_known_family_and_ptx_for_the_newest():
    archs = choose_archs("", CUDA_12_4)
    assert archs == [("75", False), ("80", False), ("86", False), ("89", False), ("90", True)]


def test_torch_cuda_arch_list_overrides(capsys):
    archs = choose_archs("7.0;8.6+PTX 9.0a 12.0", CUDA_12_4)
    assert archs == [("86", True), ("90a", False)]
    warnings = capsys.readouterr().err
    assert "cannot build for 7.0" in warnings
    assert "cannot build for 12.0" in warnings


@pytest.mark.parametrize(
    ("requested", "message"), [("Hopper", "like 8.6"), ("6.1", "7.5 or later")]
)
def test_a_useless_arch_list_is_refused(requested, message):
    with pytest.raises(SystemExit, match=f"TORCH_CUDA_ARCH_LIST: .*{message}"):
        choose_archs(requested, CUDA_12_4)


class Machine:
    """Has the real g++, a driver for CUDA 13, and only the nvccs that a test adds."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.driver = folder, monkeypatch, 13
        monkeypatch.setenv("CXX", shutil.which("g++"))
        monkeypatch.setenv("PATH", str(folder / "nothing"))
        monkeypatch.setattr(sys, "path", [str(folder)])
        monkeypatch.setattr(toolkit, "driver_major", lambda: self.driver)
        for name in ("CUDA_HOME", "KERNELYARD_CUDA"):
            monkeypatch.delenv(name, raising=False)

    def add_nvcc(self, release, *, error=None, place="PATH"):
        home = self.folder / ("nvidia/cu13" if place == "PyPI" else f"cuda-{release}")
        nvcc, runtime = home / "bin" / "nvcc", home / "lib" / "libcudart_static.a"
        for file in (nvcc, runtime):
            file.parent.mkdir(parents=True)
            file.touch(mode=0o755)
        compiling = f"echo '{error}'; exit 1" if error else "exit 0"
        nvcc.write_text(NVCC_SCRIPT.format(release=release, home=home, compiling=compiling))
        if place == "PATH":
            self.monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{nvcc.parent}")
        elif place == "CUDA_HOME":
            self.monkeypatch.setenv("CUDA_HOME", str(home))
        return nvcc

    def set_glibc(self, minor):
        """Gives the C++ compiler a header that reports this version."""
        (self.folder / "climits").write_text(
            f"#define __GLIBC__ 2\n#define __GLIBC_MINOR__ {minor}"
        )
        self.monkeypatch.setenv("CXX", f"{os.environ['CXX']} -I{self.folder}")

    def fetches(self):
        return toolkit.requirements_to_fetch(self.folder / "trials")

    def chooses(self):
        return toolkit.choose_nvcc(HostCompiler(), self.folder / "trials", "fastblend").path

    def refusal(self):
        with pytest.raises(SystemExit) as raised:
            self.chooses()
        return str(raised.value)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def test_cuda_home_comes_first_and_nothing_is_fetched(machine, capsys):
    machine.add_nvcc("13.0")
    chosen = machine.add_nvcc("12.8", place="CUDA_HOME")
    assert (machine.fetches(), machine.chooses()) == ([], chosen)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("release", "error", "fault"),
    [
        ("11.5", None, "is CUDA 11.5, and the kernels need 12.0 or later"),
        ("12.0", "error: unsupported GNU version", "fails: error: unsupported GNU version"),
        ("12.8", GLIBC_CLASH, f"fails: {GLIBC_CLASH}"),
        ("14.0", None, "is CUDA 14.0, but this machine's driver runs CUDA 13"),
    ],
)
def test_an_unusable_nvcc_gives_way_to_pypis(machine, capsys, release, error, fault):
    machine.set_glibc(36)
    unusable = machine.add_nvcc(release, error=error)
    assert machine.fetches() == toolkit.CUDA_13_0
    assert machine.add_nvcc("13.0", place="PyPI") == machine.chooses()
    (warning,) = capsys.readouterr().err.splitlines()
    assert str(unusable) in warning
    assert warning.endswith(fault)


def test_a_later_nvcc_on_path_spares_the_download(machine):
    machine.add_nvcc("11.5")
    machine.add_nvcc("12.0").write_text("not a program")
    machine.add_nvcc("12.4").parents[1].joinpath("lib/libcudart_static.a").unlink()
    later = machine.add_nvcc("12.8")
    assert (machine.fetches(), machine.chooses()) == ([], later)


@pytest.mark.parametrize(("glibc", "release"), [(41, "13.0"), (42, "13.2"), (43, "13.2")])
def test_the_fetched_nvcc_suits_the_headers_of_glibc(machine, glibc, release):
    machine.set_glibc(glibc)
    assert {pin.split("==")[1][:4] for pin in machine.fetches()} == {release}


def test_a_trial_is_repeated_only_for_other_headers(machine):
    compiled = machine.add_nvcc("13.0").parents[1] / "compiled"
    for glibc, trials in [(36, 1), (36, 1), (43, 2)]:
        machine.set_glibc(glibc)
        machine.chooses()
        assert compiled.read_text().count("\n") == trials


def test_a_machine_with_no_gpu_builds_and_hears_of_quicker_ways(machine, capsys):
    machine.driver = None
    assert machine.fetches()
    assert machine.add_nvcc("13.0") == machine.chooses()
    assert "KERNELYARD_CUDA=0 pip install ./packages/fastblend" in capsys.readouterr().err


@pytest.mark.parametrize("driver", [11, 12])
def test_an_old_driver_fetches_nothing_and_is_given_the_ways_on(machine, driver):
    machine.driver = driver
    machine.add_nvcc("13.0")
    assert machine.fetches() == []
    said = machine.refusal()
    assert f"this machine's driver runs CUDA {driver}" in said
    assert "KERNELYARD_CUDA=0 pip install ./packages/fastblend" in said
    assert "to 580 or later" in said
    assert (toolkit.CUDA_12_RECIPE in said) == (driver == 12)
    assert "nvidia-cuda-nvcc" not in said


def test_a_missing_compiler_is_explained(machine):
    machine.set_glibc(43)
    said = machine.refusal()
    assert "no nvcc was found" in said
    assert f"pip install {' '.join(toolkit.CUDA_13_2)}" in said
    assert "KERNELYARD_CUDA=0 pip install ./packages/fastblend" in said


def test_a_cpu_only_build_fetches_nothing(machine, monkeypatch):
    monkeypatch.setenv("KERNELYARD_CUDA", "0")
    assert machine.fetches() == []


def test_the_cuda_switch_takes_only_0_or_1(monkeypatch):
    monkeypatch.setenv("KERNELYARD_CUDA", "off")
    with pytest.raises(SystemExit, match="KERNELYARD_CUDA: expected 0 or 1"):
        toolkit.cuda_wanted()
