"""Trains attention with position tables to clean the colours of a point cloud."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kernelyard.pointops_rpe import attention_step2_with_rel_pos_value, dot_prod_with_idx, knn

from . import stereo
from .pictures import Panels, false_colour, psnr

STEP = 2  # pixels between points
NOISE = 0.15  # the standard deviation that is added to colours
NEIGHBOURS = 16
HEADS = 4
HEAD_SIZE = 3  # a head's values are colours
TABLE_LENGTH = 16  # bins along each axis
BIN_METRES = 0.004
ITERATIONS = 240
PARTS = 12  # the training points are cut into so many, and a step takes one


class Pairs(NamedTuple):
    """Which point attends to which. Each query's pairs lie together."""

    queries: Tensor
    keys: Tensor
    rel_idx: Tensor  # [pairs, 3]: the bin of their offset along each axis


def nearest_pairs(points: Tensor) -> Pairs:
    keys = knn(points, torch.tensor([len(points)]), NEIGHBOURS).indices.flatten()
    queries = torch.arange(len(points), device=points.device).repeat_interleave(NEIGHBOURS)
    bins = ((points[queries] - points[keys]) / BIN_METRES).round() + TABLE_LENGTH // 2
    return Pairs(queries.int(), keys, bins.clamp(0, TABLE_LENGTH - 1).int())


class Cleaner(nn.Module):
    """A point listens to neighbours by where they are and by how alike their colours look."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(3, HEADS * HEAD_SIZE)
        self.query_table = nn.Parameter(0.02 * torch.randn(TABLE_LENGTH, HEADS, HEAD_SIZE, 3))
        self.value_table = nn.Parameter(torch.zeros_like(self.query_table))
        self.likeness = nn.Parameter(torch.linspace(0, 1, HEADS))

    def forward(self, colours: Tensor, pairs: Pairs) -> Tensor:
        q = self.embed(colours).view(-1, HEADS, HEAD_SIZE)
        v = colours[:, None].expand_as(q)
        unlike = (colours[pairs.queries] - colours[pairs.keys]).square().sum(1, keepdim=True)
        scores = dot_prod_with_idx(q, pairs.queries, self.query_table, pairs.rel_idx)
        attn = (scores - 10 * self.likeness * unlike).view(-1, NEIGHBOURS, HEADS).softmax(1)
        mixed = attention_step2_with_rel_pos_value(
            attn.view(-1, HEADS), v, pairs.queries, pairs.keys, self.value_table, pairs.rel_idx
        )
        return mixed.mean(1)


def run(device: torch.device) -> Panels:
    scene = stereo.load(device)
    points, colours = scene.cloud(STEP)
    held_out = points[:, 0] > points[:, 0].median()
    parts = [
        (colours[part], nearest_pairs(points[part]))
        for part in (~held_out).nonzero()[:, 0].chunk(PARTS)
    ]

    model = Cleaner().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=ITERATIONS)
    for iteration in range(ITERATIONS):
        truth, pairs = parts[iteration % PARTS]
        optimizer.zero_grad()
        cleaned = model(truth + NOISE * torch.randn_like(truth), pairs)
        (cleaned - truth).square().mean().backward()
        optimizer.step()
        schedule.step()

    noisy = colours + NOISE * torch.randn_like(colours)
    pairs = nearest_pairs(points)
    with torch.no_grad():
        cleaned = model(noisy, pairs)
    before, after = (psnr(x[held_out], colours[held_out]) for x in (noisy, cleaned))
    print(
        f"  {len(points):,} points, {len(pairs.keys):,} pairs; {ITERATIONS} steps on the left half"
    )
    print(f"  PSNR of held-out colours: {before:.1f} -> {after:.1f} dB")

    disparity = scene.disparity[::STEP, ::STEP]

    def picture(values: Tensor) -> Tensor:
        """Puts each point's colour back in the pixel that it came from."""
        return values.new_zeros(*disparity.shape, 3).index_put((disparity.isfinite(),), values)

    return {
        f"{len(points):,} points with noisy colours": picture(noisy),
        "Cleaned by attention, trained on the left half": picture(cleaned),
        "The points' depths (red is near)": false_colour(disparity, 5, 60),
        "Their true colours": picture(colours),
    }
