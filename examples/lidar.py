"""Trains on classified LAS or LAZ tiles, and labels another tile. `kernelyard-points` does more."""

import argparse
import sys
import warnings
from pathlib import Path

import torch
from torch import distributed

from kernelyard.pointops_rpe import lidar

from . import ranks


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.lidar", description=__doc__)
    parser.add_argument("tiles", nargs="+", type=Path, help="classified tiles to learn from")
    parser.add_argument("--test", required=True, type=Path, help="the tile to label")
    parser.add_argument("-o", "--output", required=True, type=Path, help="a .las or .laz file")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=ranks.count(), help="crops a step")
    parser.add_argument("--voxel", type=float, help="in the files' unit of length (half a metre)")
    options = parser.parse_args()
    if options.steps < 1 or not (options.voxel is None or 0 < options.voxel < float("inf")):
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
    unit = "metre" if options.voxel else None  # so that the files' unit is that of --voxel
    lidar.check(options.test, unit=unit)
    model = lidar.train(
        options.tiles,
        steps=options.steps,
        batch=options.batch,
        voxel=options.voxel or 0.5,
        unit=unit,
        device=device,
        group=distributed.group.WORLD,
    )
    if ranks.rank() > 0:  # the first process writes
        return
    picture = options.output.with_suffix(".png")
    lidar.label(model, options.test, options.output, picture=picture, unit=unit, device=device)
    saved = f"saved {options.output} and {picture}"
    try:
        scores = lidar.evaluate(model, options.test, unit=unit, device=device)
    except ValueError as reason:  # the tile has no classes of its own
        print(f"{reason}; {saved}")
        return
    ious = (f"{code}: {each['iou']:.2f}" for code, each in scores.classes.items() if each["points"])
    print("IoU by class:", ", ".join(ious))
    print(f"mIoU {scores.miou:.3f}; {saved}")


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: print(f"note: {message}", file=sys.stderr)
    try:
        with ranks.own_device() as device:
            run(parse(), device)
    except OSError as error:
        raise SystemExit(
            f"{error.filename}: {error.strerror}" if error.filename else error
        ) from None
    except ValueError as error:
        raise SystemExit(str(error)) from None
    except KeyboardInterrupt:
        print("stopped", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
