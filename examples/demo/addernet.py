"""Trains a network of adder layers on handwritten digits."""

import torch
from torch import Tensor, nn

from ..classify.data import SIDE, Pictures, load
from ..classify.training import accuracy, lenet, predict, train
from .pictures import Panels

EPOCHS = 8
COLUMNS = 16  # digits in a row of a picture


def sheet(images: Tensor) -> Tensor:
    """Lays [rows, columns, H, W, 3] out as one picture."""
    return images.transpose(1, 2).flatten(2, 3).flatten(0, 1)


def digits_by_answer(model: nn.Module, test: Pictures, order: Tensor) -> Tensor:
    """A row of digits for each answer that the model gave, with its mistakes in red."""
    answers = predict(model, test)
    digits = test.images - test.images.min()
    red = digits.new_tensor([1, 0.2, 0.2])
    tints = torch.where((answers == test.labels)[:, None], 1, red)
    tinted = (digits / digits.max()).movedim(1, 3) * tints[:, None, None]
    rows = tinted.new_zeros(10, COLUMNS, SIDE, SIDE, 3)
    for digit in range(10):
        chosen = order[answers[order] == digit][:COLUMNS]
        rows[digit, : len(chosen)] = tinted[chosen]
    return sheet(rows)


@torch.no_grad()
def first_features(model: nn.Sequential, images: Tensor) -> Tensor:
    """A row for each filter of the first adder layer, after its normalisation."""
    features = model[:2](images).sigmoid().transpose(0, 1)
    framed = nn.functional.pad(features, (2, 2, 2, 2))
    return sheet(framed[..., None].expand(-1, -1, -1, -1, 3))


def run(device: torch.device) -> Panels:
    known, test = load(None, device)
    model = lenet(10).to(device)
    before = accuracy(model, test)
    epochs = list(train(model, known, test, EPOCHS))
    print(f"  test accuracy: {before:.1f} -> {epochs[-1].test_accuracy:.1f} % in {EPOCHS} epochs")

    order = torch.randperm(len(test.labels), device=device)
    answers = digits_by_answer(model, test, order)
    features = first_features(model, test.images[order[:COLUMNS]])
    return {
        "Unseen digits, a row for each answer (mistakes in red)": answers,
        "What the first layer's six filters make of some": features,
    }
