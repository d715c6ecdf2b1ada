"""Trains a network of adder layers on handwritten digits."""

import torch
from torch import Tensor, nn

from .classify import SIDE, accuracy, guesses, lenet, load, train
from .pictures import Panels

EPOCHS, COLUMNS = 8, 16


def sheet(images: Tensor) -> Tensor:
    """[rows, columns, H, W, 3] as one picture."""
    return images.transpose(1, 2).flatten(2, 3).flatten(0, 1)


def run(device: torch.device) -> Panels:
    (known, test), model = load(None, device), lenet(10).to(device)
    before, after = accuracy(model, test), list(train(model, known, test, EPOCHS))[-1].test_accuracy
    print(f"  test accuracy: {before:.1f} -> {after:.1f} % in {EPOCHS} epochs")

    answers, digits = guesses(model, test), test.images - test.images.min()
    tints = torch.where((answers == test.labels)[:, None], 1, digits.new_tensor([1, 0.2, 0.2]))
    tinted = (digits / digits.max()).movedim(1, 3) * tints[:, None, None]
    order = torch.randperm(len(answers), device=device)
    by_answer = tinted.new_zeros(10, COLUMNS, SIDE, SIDE, 3)
    for digit in range(10):
        found = tinted[order[answers[order] == digit][:COLUMNS]]
        by_answer[digit, : len(found)] = found
    with torch.no_grad():
        features = model[:2](test.images[order[:COLUMNS]]).sigmoid().transpose(0, 1)
    features = nn.functional.pad(features, (2, 2, 2, 2))[..., None].expand(-1, -1, -1, -1, 3)
    return {
        "Unseen digits, a row for each answer (mistakes in red)": sheet(by_answer),
        "What the first layer's six filters make of some": sheet(features),
    }
