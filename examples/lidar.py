"""Trains a Stratified Transformer on classified LAS or LAZ tiles, and labels another tile."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import laspy
import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor
from tqdm import trange

from kernelyard.pointops_rpe import StratifiedTransformer, knn, voxel_grid

from . import ranks
from .files import replacing
from .pictures import save_panels

# The network's windows suit points 0.04 apart. Slightly less keeps them off the windows' faces.
SPACING = 0.03985
RARE = 0.002  # a class with a smaller share of the training points counts as unclassified
UNCLASSIFIED = 1
MAX_POINTS, MOST_POINTS_A_BYTE = 2**28, 100  # laspy allocates whatever a header claims


class Tile(NamedTuple):
    xyz: Tensor  # in the network's units, from the tile's own corner
    features: Tensor
    labels: Tensor

    def rows(self, rows: Tensor) -> "Tile":
        return Tile(*(x[rows] for x in self))


def read(path: Path, voxel: float) -> tuple[Any, Tile]:
    try:
        with laspy.open(path) as reader:
            claimed = reader.header.point_count
            if claimed > min(MAX_POINTS, MOST_POINTS_A_BYTE * path.stat().st_size):
                raise ValueError(f"it claims {claimed} points, past its size or the limit of 2^28")
            las = reader.read()
    except (OSError, RuntimeError, ValueError, laspy.LaspyException) as error:
        raise SystemExit(f"{path}: cannot read it as LAS or LAZ: {error}") from None
    if not len(las.points) or len(las.points) != las.header.point_count:
        raise SystemExit(f"{path}: it is empty, or cut off after {len(las.points)} points")
    xyz = torch.from_numpy(np.stack([las.x, las.y, las.z], 1))  # float64 until the corner is gone
    columns = [np.asarray(x) for x in (las.intensity, las.return_number, las.number_of_returns)]
    return las, Tile(
        ((xyz - xyz.amin(0)) * (SPACING / voxel)).float(),
        torch.from_numpy(np.stack(columns, 1).astype(np.float32)),
        torch.from_numpy(np.asarray(las.classification).astype(np.int64)),
    )


def thinned(tile: Tile) -> Tile:
    """One point of each voxel."""
    cells, order = voxel_grid(tile.xyz, SPACING).sort(stable=True)
    return tile.rows(order[cells.diff(prepend=cells[:1] - 1) != 0])


def train(tiles: Sequence[Tile], classes: int, steps: int, batch: int = 1) -> StratifiedTransformer:
    """`batch` tiles a step, which torchrun's processes split. Their labels count from 0."""
    model = StratifiedTransformer(3, classes, depths=[4], stem="linear", drop_path=0)
    parallel = ranks.in_parallel(model.to(tiles[0].xyz.device))
    layouts = [model.prepare(tile.xyz, torch.tensor([len(tile.xyz)])) for tile in tiles]
    optimizer = torch.optim.AdamW(model.parameters(), 6e-3, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in (bar := trange(steps, desc="training", disable=ranks.rank() > 0 or None)):
        optimizer.zero_grad()
        for turn in range(step * batch + ranks.rank(), (step + 1) * batch, ranks.count()):
            tile, layout = tiles[turn % len(tiles)], layouts[turn % len(tiles)]
            loss = torch.nn.functional.cross_entropy(parallel(tile.features, layout), tile.labels)
            torch.autograd.backward(loss * (ranks.count() / batch))
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.3f}")
    return model.eval()


def overlaps(found: Tensor, truth: Tensor) -> dict[int, float]:
    """The intersection over the union, for each class that the truth has."""
    return {
        c: float(((found == c) & (truth == c)).sum() / ((found == c) | (truth == c)).sum())
        for c in truth.unique().tolist()
    }


def from_above(xyz: Tensor, labels: Tensor) -> Tensor:
    """The class of the highest point in each pixel."""
    pixel = max(SPACING, float(xyz[:, :2].max()) / 1000)
    order = xyz[:, 2].argsort()
    x, y = (xyz[order, :2] / pixel).long().T.numpy()
    picture = np.ones((y.max() + 1, x.max() + 1, 3), np.float32)
    picture[y.max() - y, x] = colormaps["tab10"](labels[order].numpy() % 10)[:, :3]
    return torch.from_numpy(picture)


def write(las: Any, codes: Tensor, path: Path) -> None:
    if las.point_format.id < 6 and codes.max() > 31:  # the older formats have five bits for a class
        las = laspy.convert(
            las, point_format_id=7 if "red" in las.point_format.dimension_names else 6
        )
    las.classification = codes.numpy().astype(np.uint8)
    with replacing(path) as unfinished:
        las.write(unfinished)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.lidar", description=__doc__)
    parser.add_argument("tiles", nargs="+", type=Path, help="classified tiles to learn from")
    parser.add_argument("--test", required=True, type=Path, help="the tile to label")
    parser.add_argument("-o", "--output", required=True, type=Path, help="a .las or .laz file")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=ranks.count(), help="tiles a step")
    parser.add_argument("--voxel", type=float, default=0.5, help="in the files' unit of length")
    options = parser.parse_args()
    if options.steps < 1 or not 0 < options.voxel < float("inf"):
        parser.error("--steps and --voxel must be positive")
    if options.batch < 1 or options.batch % ranks.count():
        parser.error("--batch must be a positive multiple of the number of processes")
    if options.output.suffix.lower() not in (".las", ".laz") or not options.output.parent.is_dir():
        parser.error("--output must be a .las or .laz file in a folder that exists")
    if options.output.resolve() in [path.resolve() for path in (*options.tiles, options.test)]:
        parser.error("--output would replace one of the inputs")
    options.tiles = [path for path in options.tiles if path.resolve() != options.test.resolve()]
    if not options.tiles:
        parser.error("there must be a tile to learn from besides --test")
    return options


def run(options: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(0)
    las, whole = read(options.test, options.voxel)
    tiles = [thinned(read(path, options.voxel)[1]) for path in options.tiles]
    counts = torch.cat([tile.labels for tile in tiles]).bincount(minlength=256)
    merged = torch.arange(256).where(counts >= RARE * counts.sum(), UNCLASSIFIED)
    codes, numbers = merged.unique(return_inverse=True)
    if (counts >= RARE * counts.sum()).sum() < 2:
        raise SystemExit("the tiles to learn from are not classified: they have only one class")
    spread, mean = torch.std_mean(torch.cat([tile.features for tile in tiles]), 0)

    def ready(tile: Tile) -> Tile:
        features = (tile.features - mean) / spread.clamp(min=1)
        return Tile(*(x.to(device) for x in (tile.xyz, features, numbers[tile.labels])))

    model = train([ready(tile) for tile in tiles], len(codes), options.steps, options.batch)
    if ranks.rank():
        return
    test = ready(thinned(whole))
    with torch.no_grad():
        classes = model(test.features, test.xyz).argmax(1).cpu()
    ends, all_ends = torch.tensor([len(test.xyz)]), torch.tensor([len(whole.xyz)])
    nearest = knn(test.xyz.cpu(), ends, 1, new_xyz=whole.xyz, new_offset=all_ends).indices[:, 0]
    found, truth = classes[nearest], numbers[whole.labels]

    write(las, codes[found], options.output)
    picture = options.output.with_suffix(".png")
    panels = {"The model's classes": found, "The file's classes": truth}
    save_panels(picture, {title: from_above(whole.xyz, x) for title, x in panels.items()})
    scores = overlaps(found, truth)
    print("IoU by class:", ", ".join(f"{int(codes[c])}: {iou:.2f}" for c, iou in scores.items()))
    print(f"mIoU {sum(scores.values()) / len(scores):.3f}; saved {options.output} and {picture}")


def main() -> None:
    with ranks.own_device() as device:
        run(parse(), device)


if __name__ == "__main__":
    main()
