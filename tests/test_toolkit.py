"""How the build chooses its compiler and architectures, and what it says when it cannot."""

import sys

import pytest

import kernelyard_toolkit as toolkit
from kernelyard_testing.processes import path_without_nvcc

CUDA_12_4 = ["50", "70", "75", "80", "86", "89", "90"]


def test_the_default_is_every_known_family_and_ptx_for_the_newest():
    archs = toolkit.choose_archs("", CUDA_12_4)
    assert archs == [("75", False), ("80", False), ("86", False), ("89", False), ("90", True)]


def test_torch_cuda_arch_list_overrides(capsys):
    archs = toolkit.choose_archs("7.0;8.6+PTX 9.0a 12.0", CUDA_12_4)
    assert archs == [("86", True), ("90a", False)]
    warnings = capsys.readouterr().err
    assert "cannot build for 7.0" in warnings
    assert "cannot build for 12.0" in warnings


@pytest.mark.parametrize(
    ("requested", "message"), [("Hopper", "like 8.6"), ("6.1", "7.5 or later")]
)
def test_a_useless_arch_list_is_refused(requested, message):
    with pytest.raises(SystemExit, match=f"TORCH_CUDA_ARCH_LIST: .*{message}"):
        toolkit.choose_archs(requested, CUDA_12_4)


def test_an_older_driver_stops_the_build_with_a_recipe():
    for compiler, driver in [(13, None), (13, 13), (12, 13)]:
        toolkit.check_driver(compiler, driver)
    with pytest.raises(SystemExit, match=r"driver runs CUDA 12.*cuda-version=12\.8"):
        toolkit.check_driver(13, 12)


def test_a_missing_compiler_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", path_without_nvcc(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(SystemExit, match=r"no nvcc was found.*KERNELYARD_CUDA=0"):
        toolkit.Toolkit()


def test_the_cuda_switch_takes_only_0_or_1(monkeypatch):
    monkeypatch.setenv("KERNELYARD_CUDA", "off")
    with pytest.raises(SystemExit, match="KERNELYARD_CUDA: expected 0 or 1"):
        toolkit.cuda_wanted()
