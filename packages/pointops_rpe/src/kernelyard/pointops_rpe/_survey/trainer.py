"""One step of training after another, shared among the processes of a group."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from .._runtime import Ranks
from .classes import IGNORED
from .crops import Crops
from .features import Batch, describe
from .network import Network

_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.05
_WARM_UP = 0.05  # of the steps
_FIRST_CROPS = 6  # that give the features' means and deviations
_GRADIENT_LIMIT = 1.0
_BALANCE = 0.3  # a class's weight is its share of the points to minus this power,
_RAREST = 0.01  # or that of this share if it is rarer

_Examples = tuple[Batch, Tensor]  # with each point's target


def _loss(scores: Tensor, targets: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
    """Weighted cross-entropy, plus one minus a soft mean IoU, over the points of all processes."""
    is_true = targets[:, None] == torch.arange(len(weights), device=targets.device)
    logarithms = scores.log_softmax(1)
    chances = logarithms.exp() * (targets != IGNORED)[:, None]
    terms = (-logarithms * is_true, chances * is_true, chances, is_true.to(scores.dtype))
    sums = torch.stack([term.sum(0) for term in terms])
    of_all = sums.detach().clone()
    ranks.add_up([of_all])
    surprise, hits, found, true = of_all + (sums - sums.detach())
    cross_entropy = (weights * surprise).sum() / (weights * true).sum().clamp(min=1)
    misses = (1 - hits / (found + true - hits + 1)) * (true > 0)
    return cross_entropy + misses.sum() / (true > 0).sum().clamp(min=1)


class Trainer:
    _thread: ThreadPoolExecutor | None = None
    _upcoming: Future[_Examples] | None = None

    def __init__(
        self,
        network: Network,
        crops: Crops,
        *,
        targets: np.ndarray,
        class_counts: Sequence[int],
        steps: int,
        batch: int,
        seed: int,
        ranks: Ranks,
    ) -> None:
        """`targets` [CODES] gives each of LAS's classes its number in the network, or IGNORED."""
        self.network, self.steps, self.steps_done = network, steps, 0
        self._crops, self._batch, self._seed, self._ranks = crops, batch, seed, ranks
        self._parameters = list(network.parameters())
        self.device = self._parameters[0].device
        self._targets = torch.from_numpy(targets).to(self.device)
        shares = np.maximum(np.divide(class_counts, sum(class_counts)), _RAREST)
        self._weights = self._parameters[0].new_tensor(shares**-_BALANCE)
        network.standardise_like(
            describe([crops.crop(seed, steps, n) for n in range(_FIRST_CROPS)])
        )
        self.optimizer = torch.optim.AdamW(self._parameters, weight_decay=_WEIGHT_DECAY, fused=True)

    def _moments(self) -> dict[str, Tensor]:
        """Adam's, by name. Before the first step they are zeros."""
        for parameter in self._parameters:
            if not self.optimizer.state[parameter]:
                self.optimizer.state[parameter] = {
                    "step": parameter.new_zeros([]),
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                }
        return {
            f"{name}.{moment}": value
            for name, parameter in self.network.named_parameters()
            for moment, value in self.optimizer.state[parameter].items()
        }

    def state(self) -> dict[str, Tensor]:
        """All that a step changes besides `steps_done`. Copy into these tensors to resume."""
        return dict(self.network.state_dict()) | self._moments()

    def _learning_rate(self) -> float:
        warmth = min((self.steps_done + 1) / (_WARM_UP * self.steps), 1)
        return _LEARNING_RATE * warmth * (1 + math.cos(math.pi * self.steps_done / self.steps)) / 2

    def _examples(self, step: int) -> _Examples:
        """This process's share of a step's crops."""
        numbers = range(self._ranks.rank, self._batch, self._ranks.count)
        clouds = [self._crops.crop(self._seed, step, number) for number in numbers]
        targets = self._targets[torch.cat([cloud.points.codes[cloud.inner] for cloud in clouds])]
        return describe(clouds), targets

    @contextmanager
    def looking_ahead(self) -> Iterator[None]:
        """Within the block, a thread makes each step's crops while a GPU takes the step before.

        The host bounds such a step, and spends half of it on the crops. A CPU has no idle core.
        """
        if self.device.type != "cuda":
            yield
            return
        stream = torch.cuda.current_stream(self.device)
        with ThreadPoolExecutor(1, initializer=torch.cuda.set_stream, initargs=(stream,)) as thread:
            self._thread = thread
            try:
                yield
            finally:
                self._thread = self._upcoming = None

    def _next_examples(self) -> _Examples:
        examples = self._upcoming.result() if self._upcoming else self._examples(self.steps_done)
        self._upcoming, following = None, self.steps_done + 1
        if self._thread and following < self.steps:
            self._upcoming = self._thread.submit(self._examples, following)
        return examples

    def step(self) -> Tensor:
        """Returns the loss of all processes' crops, which a GPU may still be computing."""
        self.optimizer.zero_grad()
        with torch.enable_grad():
            batch, targets = self._next_examples()
            loss = _loss(self.network(batch), targets, self._weights, self._ranks)
        torch.autograd.backward(loss)
        self._ranks.add_up([p.grad for p in self._parameters if p.grad is not None])
        torch.nn.utils.clip_grad_norm_(self._parameters, _GRADIENT_LIMIT)
        self.optimizer.param_groups[0]["lr"] = self._learning_rate()
        self.optimizer.step()
        self.steps_done += 1
        return loss.detach()
