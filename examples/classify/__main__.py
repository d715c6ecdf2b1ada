"""Trains an adder network on grey pictures, and saves it with a plot of its curves."""

import argparse
import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from matplotlib.figure import Figure

from kernelyard.addernet import models, quantize

from .. import ranks
from .data import BATCH, load
from .training import Epoch, accuracy, lenet, train

CALIBRATION_IMAGES = 500  # that set the ranges of the 8-bit model


def plot(epochs: list[Epoch]) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    numbers = range(1, len(epochs) + 1)
    left.semilogy(numbers, [epoch.loss for epoch in epochs], ".-")
    left.set(title="Training loss", xlabel="epoch")
    right.plot(numbers, [epoch.train_accuracy for epoch in epochs], ".-", label="training")
    right.plot(numbers, [epoch.test_accuracy for epoch in epochs], ".-", label="test")
    right.set(title="Accuracy, %", xlabel="epoch")
    right.legend()
    right.locator_params("x", integer=True)
    return figure


def save(model: torch.nn.Module, epochs: list[Epoch], folder: Path) -> None:
    """Both files are finished before either replaces an earlier run's."""
    with TemporaryDirectory(prefix=".unfinished-", dir=folder) as staging:
        torch.save(model.state_dict(), Path(staging, "model.pt"))
        plot(epochs).savefig(Path(staging, "curves.png"))
        for file in Path(staging).iterdir():
            file.replace(folder / file.name)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.classify", description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, help="a folder of IDX files; by default, 5,000 of MNIST's"
    )
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FOLDER")
    parser.add_argument("--model", choices=["lenet", "resnet20"], default="lenet")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be positive")
    return options


def run(options: argparse.Namespace, device: torch.device) -> None:
    known, test = load(options.data, device)
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SystemExit(f"--output: {error}") from None

    torch.manual_seed(options.seed)
    classes = int(known.labels.max()) + 1
    model = lenet(classes) if options.model == "lenet" else models.resnet20(classes, in_channels=1)
    epochs = list(train(model.to(device), known, test, options.epochs))
    if not math.isfinite(epochs[-1].loss):
        raise SystemExit("the training diverged")
    if ranks.rank() > 0:  # the first process writes
        return
    save(model, epochs, options.output)
    calibration = known.images[torch.randperm(len(known.images))[:CALIBRATION_IMAGES]]
    in_8_bits = accuracy(quantize(model, calibration.split(BATCH)), test)
    print(f"test accuracy {epochs[-1].test_accuracy:.1f}%, {in_8_bits:.1f}% in 8 bits")
    print(f"saved model.pt and curves.png in {options.output}")


def main() -> None:
    try:
        with ranks.own_device() as device:
            run(parse(), device)
    except KeyboardInterrupt:
        print("stopped", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
