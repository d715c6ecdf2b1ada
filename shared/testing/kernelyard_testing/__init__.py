"""What the tests of all four plugins share."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).resolve().parents[3]
SHARED = Path(os.environ.get("KERNELYARD_SHARED") or ROOT.parent / "shared")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

_SIMD_LEVELS = {"baseline": "DEFAULT", "avx2": "AVX2", "avx512": "AVX512"}  # and torch's names
BACKENDS = [*_SIMD_LEVELS, pytest.param("cuda", marks=needs_gpu)]


def use_backend(name, monkeypatch):
    """Yields a device for one set of kernels. New memory is poisoned, so unwritten results show."""
    if name != "cuda":
        levels, best = list(_SIMD_LEVELS.values()), torch.backends.cpu.get_cpu_capability()
        if levels.index(_SIMD_LEVELS[name]) > (levels.index(best) if best in levels else 0):
            pytest.skip(f"needs a processor with {name}")
        monkeypatch.setenv("KERNELYARD_SIMD", name)
    torch.use_deterministic_algorithms(True, warn_only=True)  # fills torch.empty with NaN
    yield torch.device("cuda" if name == "cuda" else "cpu")
    torch.use_deterministic_algorithms(False)


def shared_file(path):
    if not (SHARED / path).is_file():
        pytest.skip(f"needs {path} in ../shared or $KERNELYARD_SHARED")
    return SHARED / path


def golden(path, device, prefix=""):
    """The arrays of a golden file whose names start with `prefix`, as tensors or as text."""

    def convert(array):
        return str(array) if array.dtype.kind == "U" else torch.from_numpy(array).to(device)

    with np.load(shared_file(f"golden/{path}")) as arrays:
        names = [name for name in arrays.files if name.startswith(prefix)]
        return {name.removeprefix(prefix): convert(arrays[name]) for name in names}


def assert_near(actual, expected, tolerance=1e-5):
    """Relative L2 error within `tolerance`, and no element far out. NaN never passes."""
    assert actual.shape == expected.shape
    actual, expected = (x.detach().cpu().double() for x in (actual, expected))
    error, size = (actual - expected).norm(), expected.norm()
    assert error <= tolerance * size, f"relative error {error / size:.3g} exceeds {tolerance}"
    if expected.numel():
        worst = (actual - expected).abs().max()
        assert worst <= 10 * tolerance * expected.abs().max(), f"one element is off by {worst:.3g}"


def for_reference(tensor):
    """The tensor as the float64 reference takes it."""
    tensor = tensor.detach().cpu()
    return tensor.double() if tensor.is_floating_point() else tensor.long()


def values_and_gradients(function, tensors):
    """The function's outputs, and the gradients of a fixed random loss for each float input."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
    outputs = function(*inputs)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    floats, tracked = ([x for x in part if x.requires_grad] for part in (inputs, outputs))
    if not tracked:
        return outputs, []
    generator = torch.Generator().manual_seed(1)
    # Every float type holds these weights exactly.
    incoming = [
        torch.randn(y.shape, generator=generator).mul(32).round().to(y) / 32 for y in tracked
    ]
    return outputs, list(torch.autograd.grad(tracked, floats, incoming, materialize_grads=True))


def with_gradients(function, tensors):
    """The same in one list."""
    outputs, gradients = values_and_gradients(function, tensors)
    return outputs + gradients


def assert_all_near(actual, expected, tolerance=1e-5):
    for got, wanted in zip(actual, expected, strict=True):
        assert_near(got, wanted, tolerance)
