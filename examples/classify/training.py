"""A small adder network, and its training by the recipe of AdderNet's authors."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

from kernelyard.addernet import Adder2d, StepRescaler

from .. import ranks
from .data import BATCH, Pictures
from .shared_norm import mean_over_processes, share_norms

STATISTICS_BATCHES = 20  # that the normalisation's statistics are measured on, after each epoch


class Epoch(NamedTuple):
    loss: float
    train_accuracy: float  # in percent
    test_accuracy: float


def lenet(classes: int) -> nn.Sequential:
    """LeNet-5 with batch normalisation, in adder layers alone."""

    def layer(channels: int, filters: int, kernel_size: int) -> list[nn.Module]:
        return [Adder2d(channels, filters, kernel_size, bias=False), nn.BatchNorm2d(filters)]

    layers = [*layer(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [*layer(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [*layer(16, 120, 5), nn.ReLU()]
    layers += [*layer(120, 84, 1), nn.ReLU()]
    layers += [*layer(84, classes, 1), nn.Flatten()]
    return nn.Sequential(*layers)


@torch.no_grad()
def predict(model: nn.Module, pictures: Pictures) -> Tensor:
    model.eval()
    return torch.cat([model(batch).argmax(1) for batch in pictures.images.split(BATCH)])


def accuracy(model: nn.Module, pictures: Pictures) -> float:
    """In percent."""
    return 100 * float((predict(model, pictures) == pictures.labels).float().mean())


def train(model: nn.Module, known: Pictures, test: Pictures, epochs: int) -> Iterator[Epoch]:
    """Yields each epoch's figures. Under torchrun, the processes split every batch."""
    rank, processes = ranks.rank(), ranks.count()
    if BATCH % processes:
        raise SystemExit(f"{processes} processes cannot split a batch of {BATCH} evenly")
    parallel = model
    if processes > 1:
        share_norms(model)
        parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(
        model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4, nesterov=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    StepRescaler(model, optimizer)  # it hooks itself into the optimizer's steps
    steps = len(known.labels) // BATCH
    hide_bar = True if rank > 0 else None  # None shows it on a terminal alone
    with tqdm(total=epochs * steps, desc="training", disable=hide_bar) as bar:
        for _ in range(epochs):
            order = torch.randperm(len(known.labels)).to(known.images.device)
            batches = order[: steps * BATCH].view(steps, BATCH)
            sums = known.images.new_zeros(2)  # of the loss, and of the share of right answers
            parallel.train()
            for rows in batches[:, rank::processes]:
                logits, labels = parallel(known.images[rows]), known.labels[rows]
                loss = nn.functional.cross_entropy(logits, labels)
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
                sums += torch.stack([loss.detach(), (logits.argmax(1) == labels).float().mean()])
                bar.update()
            schedule.step()
            # Running means lag far behind an adder's large outputs, so they are measured afresh.
            samples = [known.images[rows] for rows in batches[:STATISTICS_BATCHES]]
            torch.optim.swa_utils.update_bn(samples, model)
            means = sums / steps
            if processes > 1:
                means = mean_over_processes(means)
            mean_loss, share_right = means.tolist()
            epoch = Epoch(mean_loss, 100 * share_right, accuracy(model, test))
            bar.set_postfix(loss=f"{epoch.loss:.3f}", test=f"{epoch.test_accuracy:.1f}%")
            yield epoch
