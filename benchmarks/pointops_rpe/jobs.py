"""Trains four blocks for 200 steps on five tiles of a LiDAR survey, and scores the sixth."""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from kernelyard.pointops_rpe import StratifiedTransformer

from ..harness import Row, Table, default_device
from .survey import labelling_table, scores_table
from .workloads import Tile, survey_tiles

HELD_OUT_TILE = 3
CLASSES = 6
STEPS = 200


def _trained(tiles: Sequence[Tile]) -> StratifiedTransformer:
    model = StratifiedTransformer(3, CLASSES, depths=[4], stem="linear", drop_path=0)
    model.to(tiles[0].xyz.device)
    layouts = [model.prepare(tile.xyz, torch.tensor([len(tile.xyz)])) for tile in tiles]
    optimizer = torch.optim.AdamW(model.parameters(), 6e-3, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step in range(STEPS):
        turn = step % len(tiles)
        scores = model(tiles[turn].features, layouts[turn])
        optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(scores, tiles[turn].labels))
        optimizer.step()
        schedule.step()
    return model.eval()


def _mean_iou(found: Tensor, truth: Tensor) -> float:
    """The intersection over the union, averaged over the classes that the truth has."""
    masks = ((found == label, truth == label) for label in truth.unique())
    return statistics.mean(float((a & b).sum() / (a | b).sum()) for a, b in masks)


def training_table() -> Iterator[Row]:
    device = default_device()
    tiles = survey_tiles(device)
    yield ["device", "s", "mIoU", "accuracy"]
    test, start = tiles.pop(HELD_OUT_TILE), time.perf_counter()
    torch.manual_seed(0)
    model = _trained(tiles)
    with torch.no_grad():
        found = model(test.features, test.xyz).argmax(1)
    iou, accuracy = _mean_iou(found, test.labels), float((found == test.labels).float().mean())
    yield [device, f"{time.perf_counter() - start:.0f}", f"{iou:.3f}", f"{accuracy:.3f}"]


def tables(options: argparse.Namespace) -> dict[str, Table]:
    return {"training": training_table, "survey": scores_table, "labelling": labelling_table}
