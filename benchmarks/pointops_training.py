"""Trains four blocks for 200 steps on five tiles of a LiDAR survey, and scores the sixth."""

import time

import numpy as np
import torch
from examples.lidar import Tile, overlaps, train

from .harness import Unavailable, shared_file

HELD_OUT, CLASSES, STEPS = 3, 6, 200
UNITS_PER_CM = 0.000797


def tiles(device: torch.device) -> list[Tile]:
    with np.load(shared_file("data/pointops_rpe/lidarhd_50cm.npz")) as arrays:
        data = {name: torch.from_numpy(x.astype(np.int64)).to(device) for name, x in arrays.items()}
    columns = [data["intensity"] / 1000, data["return_number"] / 4, data["number_of_returns"] / 4]
    survey = Tile(data["xyz_cm"].double(), torch.stack(columns, 1), data["label"])
    parts = [survey.rows(data["tile"] == number) for number in data["tile"].unique()]
    return [x._replace(xyz=((x.xyz - x.xyz.amin(0)) * UNITS_PER_CM).float()) for x in parts]


def main() -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        others = tiles(device)
    except Unavailable as reason:
        raise SystemExit(f"Skipped: {reason}.") from None
    test, start = others.pop(HELD_OUT), time.perf_counter()
    torch.manual_seed(0)
    model = train(others, CLASSES, STEPS)
    with torch.no_grad():
        found = model(test.features, test.xyz).argmax(1)
    scores, accuracy = overlaps(found, test.labels), float((found == test.labels).float().mean())
    print(f"mIoU {sum(scores.values()) / len(scores):.3f}, accuracy {accuracy:.3f}", end=", ")
    print(f"{time.perf_counter() - start:.0f} s on {device}")


if __name__ == "__main__":
    main()
