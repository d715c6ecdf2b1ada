"""Seeded property tests: shapes, strides, dtypes, indices and NaNs drawn at random."""

import math
import random

import pytest
import torch

from . import for_reference, values_and_gradients
from .contract import axes_reversed, every_other, lazily_negated, off_alignment

FLOATS = (torch.float32,) * 5 + (torch.float64, torch.float16, torch.bfloat16)
_LAYOUTS = (torch.clone,) * 4 + (every_other, axes_reversed, off_alignment, lazily_negated)
_NUDGE, _NUDGES = 1e-6, 24


def for_each_case(check):
    """Makes a test of `check(draw)`. Each back end gets cases of its own."""

    def test(backend, request):
        first, count = map(request.config.getoption, ("first_case", "cases"))
        for number in range(first, first + count):
            try:
                check(Draw(f"{request.node.name} {number}", backend))
            except (Exception, pytest.fail.Exception) as error:
                raise AssertionError(f"repeat with --first-case={number} --cases=1") from error

    test.__name__, test.__doc__ = check.__name__, check.__doc__
    return test


def _error(actual, expected):
    """The largest, where both are finite."""
    apart = (for_reference(actual) - expected.detach()).abs().double()
    return float(apart.nan_to_num(0, 0, 0).max()) if apart.numel() else 0


class Draw(random.Random):
    """One case's random choices. Its tensors are dense and on the CPU until they are `placed`."""

    def __new__(cls, seed, device):
        return super().__new__(cls)  # Python 3.10's takes no second argument

    def __init__(self, seed, device):
        super().__init__(seed)
        torch.default_generator.manual_seed(self.getrandbits(63))
        self.device, self.dtype = device, self.choice(FLOATS)

    def chance(self, share):
        return self.random() < share

    def size(self, most, least=1):
        """Often the least, or beside a multiple of a vector's or a tile's width."""
        edge = self.choice([4, 8, 16, 32]) * self.randint(1, 4) + self.randint(-1, 1)
        if self.chance(0.3) and least <= edge <= most:
            return edge
        return least if self.chance(0.06) else self.randint(least, most)

    def floats(self, *shape):
        return torch.randn(shape).to(self.dtype)

    def indices(self, limit, *shape):
        """Uniform, sorted or all alike."""
        values = torch.randint(max(1, limit), shape)
        if self.chance(0.3) and shape:
            values = values.sort(0).values
        elif self.chance(0.1):
            values = values.fill_(self.choice([0, max(0, limit - 1)]))
        return values.to(self.choice([torch.int32, torch.int64]))

    def poison(self, *tensors, values=(math.nan,)):
        """In one case of five, spoils an element of one of the tensors. Returns whether it did."""
        tensor = self.choice(tensors)
        if not tensor.numel() or not self.chance(0.2):
            return False
        tensor[tuple(map(self.randrange, tensor.shape))] = self.choice(values)
        return True

    def misdirect(self, **indices):
        """In one case of six, puts one index outside its (tensor, limit). Returns its name."""
        name, (tensor, limit) = self.choice(list(indices.items()))
        if not tensor.numel() or not self.chance(1 / 6):
            return None
        ends = torch.iinfo(tensor.dtype)
        wrapping = [2**32] * (tensor.dtype == torch.int64)
        bad = self.choice([-1, limit, limit + 1, ends.min, ends.max, *wrapping])
        tensor[tuple(map(self.randrange, tensor.shape))] = bad
        return name

    def placed(self, *tensors):
        """On the device, each in a layout of its own."""
        return [self.choice(_LAYOUTS)(x.to(self.device)) for x in tensors]

    def refused(self, function, tensors, name, error=IndexError):
        with pytest.raises(error, match=name):
            function(*self.placed(*tensors))

    def compare(self, function, reference, tensors, tolerance=2e-5, gradients=True):
        """Values and gradients agree with the float64 reference, and outputs' NaNs lie alike.

        At a threshold, or where digits cancel, the error may also be a few times what nudging the
        inputs in their sixth digit does to the reference.
        """
        precise = [for_reference(x) for x in tensors]
        outputs, grads = values_and_gradients(function, self.placed(*tensors))

        def exact(inputs):
            values, slopes = values_and_gradients(reference, inputs)
            slopes = slopes or [torch.zeros_like(x) for x in inputs if x.is_floating_point()]
            return values + slopes if gradients else values

        def nudged(x):
            return x * (1 + _NUDGE * torch.randn_like(x)) if x.is_floating_point() else x

        actual, expected, nearby = outputs + grads if gradients else outputs, exact(precise), []
        for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert got.shape == wanted.shape, f"the shape of result {number}"
            # A kernel may carry a NaN to more or fewer gradients than the reference does.
            if number < len(outputs) or all(x.isfinite().all() for x in precise):
                finite = got.isfinite().cpu() | (wanted.abs() > 6e4) & (got.dtype == torch.float16)
                assert torch.equal(finite, wanted.isfinite()), f"the NaNs of result {number}"
            rounding = torch.finfo(got.dtype).eps if got.is_floating_point() else 0
            allowed = (tolerance + rounding) * (1 + _error(torch.zeros_like(wanted), wanted))
            if (error := _error(got, wanted)) > allowed:
                nearby = nearby or [exact(list(map(nudged, precise))) for _ in range(_NUDGES)]
                allowed += 3 * max(_error(results[number], wanted) for results in nearby)
                assert error <= allowed, f"result {number} is off by {error:.3g} > {allowed:.3g}"
