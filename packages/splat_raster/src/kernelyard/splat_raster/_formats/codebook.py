"""The codebooks that SOG's bytes index, by k-means over numbers. Nothing is drawn at random."""

import torch
from torch import Tensor

CODEBOOK_SIZE = 256
_CODEBOOK_SAMPLE = 2**18  # values
_CODEBOOK_ROUNDS = 20


def _midpoints(codebook: Tensor) -> Tensor:
    return codebook[:-1] / 2 + codebook[1:] / 2


def fit_codebook(values: Tensor) -> Tensor:
    """[256] rising numbers that stand for these finite ones with little squared error."""
    if not values.numel():
        return values.new_zeros(CODEBOOK_SIZE)
    rows = values[:: 1 + values.numel() // _CODEBOOK_SAMPLE]
    sample = torch.cat([rows.flatten(), torch.stack(values.aminmax())]).double()
    levels, counts = sample.unique(return_counts=True)
    if len(levels) <= CODEBOOK_SIZE:
        return torch.cat([levels, levels[-1].expand(CODEBOOK_SIZE - len(levels))]).float()

    # The best entries are as dense as the cube root of the values' density. Lloyd's rounds are
    # slow to get there, so they start from it. One entry is enough for any gap.
    shares = levels.diff() ** (2 / 3) * counts[1:].double() ** (1 / 3)
    for _ in range(_CODEBOOK_ROUNDS):
        shares = shares.clamp(max=shares.sum() / CODEBOOK_SIZE)
    progress = torch.cat([shares.new_zeros(1), shares.cumsum(0)])
    places = torch.linspace(0, progress[-1], CODEBOOK_SIZE, dtype=torch.float64, device="cpu")
    codebook = levels[torch.bucketize(places, _midpoints(progress))]
    for _ in range(_CODEBOOK_ROUNDS):
        cells = torch.bucketize(levels, _midpoints(codebook))
        sizes = cells.bincount(counts.double(), CODEBOOK_SIZE)
        sums = cells.bincount(counts * levels, CODEBOOK_SIZE)
        codebook = torch.where(sizes > 0, sums / sizes, codebook).sort().values
    return codebook.float()


def nearest_codes(values: Tensor, codebook: Tensor) -> Tensor:
    """The uint8 index of each value's nearest entry."""
    return torch.bucketize(values.contiguous(), _midpoints(codebook), out_int32=True).byte()
