# The bindings of csrc/bindings/. They write into the tensors that they are given for results.
# Those that take `check` return the bits of the index flag.

from collections.abc import Sequence
from typing import TypeAlias

from torch import Tensor

# height, width, pad, guide_channels and patch_size
_Geometry: TypeAlias = tuple[int, int, int, int, int]

# fmt: off
def remap(
    source: Tensor, nnf: Tensor, patch_size: int, pad_size: int, output: Tensor, check: bool, /,
) -> int: ...
def patch_error(
    source: Tensor, nnf: Tensor, target: Tensor, patch_size: int, pad_size: int,
    error: Tensor, check: bool, /,
) -> int: ...
def pairwise_patch_error(
    source_a: Tensor, nnf_a: Tensor, source_b: Tensor, nnf_b: Tensor,
    patch_size: int, pad_size: int, error: Tensor, check: bool, /,
) -> int: ...
def shrink(
    geometry: _Geometry, guide: Tensor, style: Tensor | None, gains: Tensor | None,
    result: Tensor, /,
) -> None: ...
def start(
    geometry: _Geometry, coarse: Tensor | None, random: bool, stretch: bool, seed: int,
    result: Tensor, /,
) -> None: ...
def improve(
    geometry: _Geometry, source: Tensor, target: Tensor, field: Tensor, given: Tensor | None,
    moves: Sequence[tuple[int, int, int]], rescore: bool, pairwise: bool, guide_weight: float,
    errors: Tensor | None, result: Tensor, /,
) -> None: ...
def vote(geometry: _Geometry, source: Tensor, field: Tensor, target: Tensor, /) -> None: ...
def blend(
    geometry: _Geometry, source: Tensor, target: Tensor, deep_style: Tensor | None, field: Tensor,
    errors: Tensor | None, per_error: float, per_difference: float, result: Tensor,
    trust: Tensor | None, /,
) -> None: ...
def blur(planes: Tensor, radius: int, tent: bool, scratch: Tensor, result: Tensor, /) -> None: ...
def linearise(
    before: Tensor, after: Tensor, flow: Tensor, stiffness: float, tolerance: float,
    equations: Tensor, /,
) -> None: ...
def solve(equations: Tensor, flow: Tensor, /) -> None: ...
