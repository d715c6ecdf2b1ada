# The bindings of csrc/bindings/. They write into the tensors that they are given for results.
# Those that take `check` return the bits of the index flag.

from collections.abc import Callable, Sequence
from typing import TypeAlias

from torch import Tensor

_Features: TypeAlias = tuple[Tensor, Tensor, Tensor]  # q, k and v, or their gradients
_Tables: TypeAlias = tuple[Tensor | None, Tensor | None, Tensor | None]  # theirs, likewise

# fmt: off
def dot_forward(
    q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor, output: Tensor, check: bool, /,
) -> int: ...
def dot_backward(
    grad_out: Tensor, q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor,
    grad_q: Tensor | None, grad_table: Tensor | None, deterministic: bool, check: bool, /,
) -> int: ...
def value_forward(
    attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor, table: Tensor, rel_idx: Tensor,
    output: Tensor, deterministic: bool, check: bool, /,
) -> int: ...
def value_backward(
    grad_out: Tensor, attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor, table: Tensor,
    rel_idx: Tensor, grad_attn: Tensor | None, grad_v: Tensor | None, grad_table: Tensor | None,
    deterministic: bool, check: bool, /,
) -> int: ...
def attend(
    features: _Features, tables: _Tables, plan: Sequence[Tensor], lengths: Sequence[int],
    out: Tensor, normalizer: Tensor, /,
) -> None: ...
def attend_backward(
    features: _Features, tables: _Tables, plan: Sequence[Tensor], lengths: Sequence[int],
    out: Tensor, normalizer: Tensor, grad_out: Tensor,
    grad_features: _Features, grad_tables: _Tables, /,
) -> None: ...
def add_and_norm(
    branch: Tensor, features: Tensor | None, kept: Tensor | None, norm: Sequence[Tensor],
    epsilon: float, sum: Tensor, normed: Tensor, /,
) -> None: ...
def add_and_norm_backward(
    grad_normed: Tensor, grad_sum: Tensor | None, sum: Tensor, kept: Tensor | None,
    norm: Sequence[Tensor], epsilon: float, grad_branch: Tensor, grad_features: Tensor,
    grad_norm: Sequence[Tensor], /,
) -> None: ...
def arrange(
    given: Sequence[Tensor], queries: int, keys: int, results: Sequence[Tensor], /,
) -> None: ...
def pair_windows(
    xyz: Tensor, offset: Tensor, sparse: Tensor | None, window: float, shifted: bool, plain: bool,
    step: float, length: int, offsets: Tensor, reserve: Callable[[int], Sequence[Tensor]], /,
) -> None: ...
def sample(xyz: Tensor, offset: Tensor, new_offset: Tensor, samples: Tensor, /) -> None: ...
def search(
    xyz: Tensor, new_xyz: Tensor, offset: Tensor, new_offset: Tensor, radius: float | None,
    indices: Tensor, distances: Tensor, /,
) -> None: ...
def reduce_segments(
    features: Tensor, bounds: Tensor, reduction: int, out: Tensor, winners: Tensor, check: bool, /,
) -> int: ...
def spread_segments(
    grad_out: Tensor, bounds: Tensor, reduction: int, winners: Tensor, grad_features: Tensor, /,
) -> None: ...
def encode_cells(cells: Tensor, depth: int, curves: Sequence[int], codes: Tensor, /) -> None: ...
def order_cells(
    cells: Tensor, depth: int, curves: Sequence[int], code_bits: int, places: Tensor, /,
) -> None: ...
def cut_patches(bounds: Tensor, ends: Sequence[int], patch_size: int, /) -> None: ...
def find_neighbour_cells(
    cells: Tensor, kernel_size: Sequence[int], dilation: Sequence[int],
    neighbours: Tensor, order: Tensor, owners: Tensor, /,
) -> None: ...
def convolve(
    features: Tensor, weight: Tensor, bias: Tensor | None, neighbours: Tensor, order: Tensor,
    transposed: bool, out: Tensor, /,
) -> None: ...
def convolution_weight_gradient(
    features: Tensor, grad_out: Tensor, neighbours: Tensor, order: Tensor,
    grad_weight: Tensor, grad_bias: Tensor | None, /,
) -> None: ...
def attend_patches(
    qkv: Tensor, table: Tensor | None, curve: Tensor, bounds: Tensor, patch_size: int, scale: float,
    out: Tensor, normalizer: Tensor, /,
) -> None: ...
def attend_patches_backward(
    qkv: Tensor, table: Tensor | None, curve: Tensor, bounds: Tensor, patch_size: int, scale: float,
    out: Tensor, normalizer: Tensor, grad_out: Tensor, grad_qkv: Tensor,
    grad_table: Tensor | None, /,
) -> None: ...
def run_block(
    features: Tensor, convolved: Tensor, kept: Tensor | None, parameters: Sequence[Tensor | None],
    geometry: Sequence[Tensor], settings: tuple[int, int, float, Sequence[float]],
    saved: Sequence[Tensor], out: Tensor, rounded: Tensor, /,
) -> None: ...
def run_block_backward(
    convolved: Tensor, kept: Tensor | None, parameters: Sequence[Tensor | None],
    geometry: Sequence[Tensor], settings: tuple[int, int, float, Sequence[float]],
    saved: Sequence[Tensor], grad_out: Tensor | None, grad_rounded: Tensor | None,
    grad_features: Tensor, grad_convolved: Tensor, gradients: Tensor, /,
) -> None: ...
