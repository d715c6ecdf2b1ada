"""KERNELYARD_GPU_LIMITS, and what the owner of an unusable GPU is told. These need no GPU."""

import pytest

from kernelyard_compilers import HostCompiler
from kernelyard_testing import ROOT
from kernelyard_testing.processes import run

pytestmark = pytest.mark.xdist_group("fake_gpu")

H100 = "232448,233472,132"


@pytest.fixture(scope="module")
def program(tmp_path_factory, own_nvcc):
    if own_nvcc is None:
        pytest.skip("needs an nvcc that works")
    output = tmp_path_factory.mktemp("fake_gpu") / "program"
    run(
        *(own_nvcc.path, HostCompiler().for_nvcc, "-std=c++17", "-w", "tests/fake_gpu.cu"),
        *("-Ishared/include", "-Ishared/src", f"-L{own_nvcc.static_runtime.parent}"),
        *("-o", output),
        cwd=ROOT,
    )
    return output


def launch(program, limits, shared_bytes=49153):
    return run(program, "limits", shared_bytes, KERNELYARD_GPU_LIMITS=limits).splitlines()


@pytest.mark.parametrize(
    ("limits", "seen"),
    [
        (None, H100),
        ("", H100),
        ("101376,102400,28", "101376,102400,28"),
        ("65536,65536", "65536,65536,132"),
        ("999999,999999,999", H100),
    ],
)
def test_the_limits_only_lower_what_the_gpu_reports(program, limits, seen):
    assert launch(program, limits)[0] == seen


def test_a_launch_past_the_limit_is_refused(program):
    assert launch(program, None, 65537)[1] == "the driver was asked"
    assert launch(program, "65536,65536", 65536)[1] == "the driver was asked"
    assert launch(program, "65536,65536", 65537)[1] == (
        "a launch asks for 65537 bytes of shared memory, but KERNELYARD_GPU_LIMITS allows 65536"
    )


@pytest.mark.parametrize(
    "limits",
    ["t4", "65536", "65536,65536,", "65536,65536,0", "65536,65536,4x", "64,64", "65536,50000"],
)
def test_bad_limits_are_refused(program, limits):
    (said,) = launch(program, limits)
    assert said.startswith("KERNELYARD_GPU_LIMITS: expected")
    assert said.endswith(f"got '{limits}'")


def test_only_a_gpu_that_can_be_built_for_is_told_to_rebuild(program):
    assert "for 9.0; reinstall with TORCH_CUDA_ARCH_LIST=7.5" in run(program, 75)
    said = run(program, 70)
    assert "Card (compute capability 7.0) is too old" in said
    assert "reinstall" not in said
