"""The operator of farthest-point sampling."""

import torch
from torch import Tensor

from .. import _C
from .._arguments import cloud_sizes, ends_on_host
from .._coordinates import centred
from .._plugin import operators
from .._runtime import as_int


def _fake_sample(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    count = torch.library.get_ctx().new_dynamic_size()  # it is the last value of new_offset
    return xyz.new_empty(count, dtype=torch.int32)


def _sample(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    ends, new_ends = ends_on_host("offset", offset), ends_on_host("new_offset", new_offset)
    count = as_int("new_offset", int(new_ends[-1]) if len(new_ends) else 0)
    samples = xyz.new_empty(count, dtype=torch.int32)
    if xyz.dtype == torch.float64:
        xyz = centred(xyz, cloud_sizes("offset", ends, len(xyz)))
    _C.sample(xyz, ends, new_ends, samples)
    return samples


sample = operators.define(
    "farthest_point_sample(Tensor xyz, Tensor offset, Tensor new_offset) -> Tensor",
    kernel=_sample,
    fake=_fake_sample,
    waits=True,
    dynamic_size=True,
)
