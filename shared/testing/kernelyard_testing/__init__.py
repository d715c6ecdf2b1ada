"""What the tests of all four plugins share."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).resolve().parents[3]
SHARED = Path(os.environ.get("KERNELYARD_SHARED") or ROOT.parent / "shared")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def golden(path, device, prefix=""):
    """The arrays of a golden file whose names start with `prefix`, as tensors."""
    file = SHARED / "golden" / path
    if not file.is_file():
        pytest.skip(f"needs golden/{path} in ../shared or $KERNELYARD_SHARED")
    with np.load(file) as arrays:
        names = [name for name in arrays.files if name.startswith(prefix)]
        return {n.removeprefix(prefix): torch.from_numpy(arrays[n]).to(device) for n in names}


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


def with_gradients(function, tensors):
    """The function's outputs, then the gradients of a fixed random loss for each float input."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
    outputs = function(*inputs)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    tracked = [y for y in outputs if y.requires_grad]
    if not tracked:
        return outputs
    generator = torch.Generator().manual_seed(1)
    incoming = [torch.randn(y.shape, generator=generator).to(y) for y in tracked]
    floats = [x for x in inputs if x.requires_grad]
    return [*outputs, *torch.autograd.grad(tracked, floats, incoming, materialize_grads=True)]


def assert_all_near(actual, expected, tolerance=1e-5):
    for got, wanted in zip(actual, expected, strict=True):
        assert_near(got, wanted, tolerance)
