"""Trains a Stratified Transformer on classified LAS or LAZ tiles, and labels another tile."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import laspy
import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import trange

from kernelyard.pointops_rpe import StratifiedTransformer, knn, voxel_grid

from . import ranks

# The network's windows suit points 0.04 apart. Slightly less keeps them off the windows' faces.
SPACING = 0.03985
RARE = 0.002  # a class with a smaller share of the training points counts as unclassified
UNCLASSIFIED = 1  # its code in LAS files
CODES = 256  # the classes that a LAS file can name
# laspy allocates whatever a header claims, so the claim is checked against these first.
MAX_POINTS = 2**28
MOST_POINTS_A_BYTE = 100


class Tile(NamedTuple):
    xyz: Tensor  # in the network's units, from the tile's own corner
    features: Tensor  # intensity, return number and number of returns
    labels: Tensor

    def rows(self, rows: Tensor) -> "Tile":
        return Tile(self.xyz[rows], self.features[rows], self.labels[rows])


def read(path: Path, voxel: float) -> tuple[Any, Tile]:
    """Returns the file as laspy holds it, and its points, scaled so that a voxel is SPACING."""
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
    # Map coordinates are too large for float32, so the corner is subtracted in float64.
    xyz = torch.from_numpy(np.stack([las.x, las.y, las.z], 1))
    columns = [np.asarray(x) for x in (las.intensity, las.return_number, las.number_of_returns)]
    return las, Tile(
        ((xyz - xyz.amin(0)) * (SPACING / voxel)).float(),
        torch.from_numpy(np.stack(columns, 1).astype(np.float32)),
        torch.from_numpy(np.asarray(las.classification).astype(np.int64)),
    )


def thinned(tile: Tile) -> Tile:
    """Keeps the first point of each voxel."""
    cells, order = voxel_grid(tile.xyz, SPACING).sort(stable=True)
    first_in_cell = cells.diff(prepend=cells[:1] - 1) != 0
    return tile.rows(order[first_in_cell])


def train(tiles: Sequence[Tile], classes: int, steps: int, batch: int = 1) -> StratifiedTransformer:
    """Trains on `batch` tiles a step, which torchrun's processes split. Labels count from 0."""
    rank, processes = ranks.rank(), ranks.count()
    model = StratifiedTransformer(3, classes, depths=[4], stem="linear", drop_path=0)
    model.to(tiles[0].xyz.device)
    parallel = torch.nn.parallel.DistributedDataParallel(model) if processes > 1 else model
    layouts = [model.prepare(tile.xyz, torch.tensor([len(tile.xyz)])) for tile in tiles]
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-3, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    hide_bar = True if rank > 0 else None  # None shows it on a terminal alone
    bar = trange(steps, desc="training", disable=hide_bar)
    for step in bar:
        optimizer.zero_grad()
        for turn in range(step * batch + rank, (step + 1) * batch, processes):
            tile, layout = tiles[turn % len(tiles)], layouts[turn % len(tiles)]
            loss = torch.nn.functional.cross_entropy(parallel(tile.features, layout), tile.labels)
            # DDP averages over the processes, so this makes the mean over the batch.
            torch.autograd.backward(loss * (processes / batch))
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.3f}")
    return model.eval()


def overlaps(found: Tensor, truth: Tensor) -> dict[int, float]:
    """The intersection over the union, for each class that the truth has."""
    scores = {}
    for label in truth.unique().tolist():
        in_found, in_truth = found == label, truth == label
        scores[label] = float((in_found & in_truth).sum() / (in_found | in_truth).sum())
    return scores


def plot(xyz: Tensor, labellings: dict[str, Tensor]) -> Figure:
    """Draws each labelling from above, as the class of the highest point in each pixel."""
    pixel_size = max(SPACING, float(xyz[:, :2].max()) / 1000)
    upwards = xyz[:, 2].argsort()  # so that higher points are drawn over lower ones
    x, y = (xyz[upwards, :2] / pixel_size).long().T.numpy()
    height, width = y.max() + 1, x.max() + 1
    figure = Figure(figsize=(14, 7 * height / width + 0.4), layout="constrained")
    for number, (title, labels) in enumerate(labellings.items(), 1):
        picture = np.ones((height, width, 3), np.float32)
        picture[height - 1 - y, x] = colormaps["tab10"](labels[upwards].numpy() % 10)[:, :3]
        axes = figure.add_subplot(1, len(labellings), number, title=title)
        axes.imshow(picture)
        axes.set_axis_off()
    return figure


def relabelled(las: Any, codes: Tensor) -> Any:
    if las.point_format.id < 6 and codes.max() > 31:  # the older formats have five bits for a class
        has_colour = "red" in las.point_format.dimension_names
        las = laspy.convert(las, point_format_id=7 if has_colour else 6)
    las.classification = codes.numpy().astype(np.uint8)
    return las


def number_classes(tiles: Sequence[Tile]) -> tuple[Tensor, Tensor]:
    """Returns the LAS code of each of the model's classes, and the class of each LAS code."""
    counts = torch.cat([tile.labels for tile in tiles]).bincount(minlength=CODES)
    common = counts >= RARE * counts.sum()
    if common.sum() < 2:
        raise SystemExit("the tiles to learn from are not classified: they have only one class")
    return torch.arange(CODES).where(common, UNCLASSIFIED).unique(return_inverse=True)


def nearest_points(points: Tensor, queries: Tensor) -> Tensor:
    """For each query, the index of the point that is nearest to it."""
    ends, query_ends = torch.tensor([len(points)]), torch.tensor([len(queries)])
    return knn(points, ends, 1, new_xyz=queries, new_offset=query_ends).indices[:, 0]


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
    code_of_class, class_of_code = number_classes(tiles)
    spread, mean = torch.std_mean(torch.cat([tile.features for tile in tiles]), 0)

    def prepared(tile: Tile) -> Tile:
        features = (tile.features - mean) / spread.clamp(min=1)
        return Tile(tile.xyz.to(device), features.to(device), class_of_code[tile.labels].to(device))

    model = train(list(map(prepared, tiles)), len(code_of_class), options.steps, options.batch)
    if ranks.rank() > 0:  # the first process writes
        return
    test = prepared(thinned(whole))
    with torch.no_grad():
        classes = model(test.features, test.xyz).argmax(1).cpu()
    found = classes[nearest_points(test.xyz.cpu(), whole.xyz)]  # for the points thinned out too
    truth = class_of_code[whole.labels]

    output, picture = options.output, options.output.with_suffix(".png")
    figure = plot(whole.xyz, {"The model's classes": found, "The file's classes": truth})
    # Both files are finished before either replaces an earlier run's.
    with TemporaryDirectory(prefix=".unfinished-", dir=output.parent) as staging:
        relabelled(las, code_of_class[found]).write(Path(staging, output.name))
        figure.savefig(Path(staging, picture.name))
        for path in (output, picture):
            Path(staging, path.name).replace(path)
    scores = overlaps(found, truth)
    by_code = (f"{int(code_of_class[label])}: {iou:.2f}" for label, iou in scores.items())
    print("IoU by class:", ", ".join(by_code))
    print(f"mIoU {sum(scores.values()) / len(scores):.3f}; saved {output} and {picture}")


def main() -> None:
    try:
        with ranks.own_device() as device:
            run(parse(), device)
    except KeyboardInterrupt:
        print("stopped", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
