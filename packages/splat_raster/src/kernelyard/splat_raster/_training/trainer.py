"""The training loop."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from .._arguments import as_colour
from .._captures.capture import Capture, View
from .._plugin import backend, choose_device
from .._rendering.pictures import centre_of
from .._runtime import Group, Ranks, require_shape
from .._scene import Gaussians
from .cloud import Cloud, Fields, first_values
from .gradients import gradients
from .recipe import DEFAULTS, Recipe
from .strategies import CloneAndSplit, Mcmc
from .views import as_target, checked_views

_FORMAT = 1  # of `state_dict`
_DEGREE_EVERY = 1000
_LEARNING_RATES = {
    "means": 1.6e-4,  # times the scene's extent; it decays to 1% over the run
    "quats": 1e-3,
    "scales": 5e-3,
    "opacities": 5e-2,
    "sh": 2.5e-3,
    "sh_rest": 1.25e-4,
}


def _on_device(views: Sequence[View], device: torch.device) -> list[View]:
    """The pictures stay where they are if they would take much of the GPU."""
    size = sum(view.image.numel() for view in views)
    roomy = device.type != "cuda" or 4 * size < torch.cuda.mem_get_info(device.index)[0]
    return [View(n, image.to(device) if roomy else image, c.to(device)) for n, image, c in views]


def _digest(capture: Capture) -> str:
    digest = hashlib.sha256(repr(as_colour(capture.background)).encode())
    for name, image, camera in capture.train:
        digest.update(repr((name, image.shape, camera.viewmats.tolist())).encode())
    return digest.hexdigest()


class Trainer:
    """Fits Gaussians to a capture, `recipe.batch` views a step.

    Each step's random numbers follow from the seed and the step's number. So a run repeats to the
    bit, resumed or not: on the CPU always, and on a GPU in torch's deterministic mode.

    With a `torch.distributed` group, each process keeps the whole scene and renders a share of
    each batch. All must make the same calls, on the same kind of device.
    """

    def __init__(
        self,
        capture: Capture,
        recipe: Recipe = DEFAULTS,
        *,
        device: torch.device | str | None = None,
        group: Group | None = None,
    ) -> None:
        if not isinstance(capture, Capture):
            raise TypeError(f"capture: expected a Capture, got {type(capture).__name__}")
        if not isinstance(recipe, Recipe):
            raise TypeError(f"recipe: expected a Recipe, got {type(recipe).__name__}")
        views = checked_views("capture.train", capture.train)
        for name, given in [("points", capture.points), ("colors", capture.colors)]:
            if given is not None and capture.points is not None:
                require_shape(f"capture.{name}", given, len(capture.points), 3)
        self.recipe, self.device, self.steps_done = recipe, choose_device(device), 0
        self._views, self._digest = _on_device(views, self.device), _digest(capture)
        self._ranks = Ranks(group)
        self._ranks.require_same(capture=self._digest, recipe=recipe, device=backend(self.device))
        if recipe.batch < (count := self._ranks.count):
            raise ValueError(f"batch: expected a view for each of {count} processes")
        colour = as_colour(capture.background)
        self._background = torch.tensor(colour, device=self.device) if any(colour) else None
        eyes = torch.stack([centre_of(view.camera).cpu() for view in views])
        self._extent = 1.1 * float((eyes - eyes.mean(0)).norm(dim=1).max()) or 1.0
        self._strategy = (Mcmc if recipe.strategy == "mcmc" else CloneAndSplit)(
            recipe, self._extent
        )
        start = eyes.mean(0), self._extent, self._strategy.most, self._random("cpu", "start")
        values = self._strategy.begin(first_values(capture, *start))
        self._cloud = Cloud(Fields(*(x.to(self.device) for x in values)))
        self._order: tuple[int, list[int]] = (-1, [])

    @property
    def gaussians(self) -> Gaussians:
        """As they are now. Further steps change these tensors."""
        return self._cloud.values.gaussians()

    def step(self) -> Tensor:
        """Takes one step, and returns its images' loss without waiting for it."""
        step, cloud, recipe = self.steps_done, self._cloud, self.recipe
        if not len(cloud):
            raise ValueError("capture: every Gaussian was pruned; are its poses right?")
        degree = min(step // _DEGREE_EVERY, recipe.sh_degree)
        cloud.raise_degree(degree)
        loss, grads = (
            self._batch_gradients(degree) if recipe.batch > 1 else self._gradients(step, degree)
        )
        self._strategy.penalise(cloud, grads)
        rate = _LEARNING_RATES["means"] * self._extent * 0.01 ** min(1, step / recipe.steps)
        rates = _LEARNING_RATES | {"means": rate}
        cloud.adam(grads, {name: x * recipe.batch**0.5 for name, x in rates.items()}, step + 1)
        self._strategy.adapt(step, cloud, rate, lambda device: self._random(device, "step", step))
        self.steps_done += 1
        return loss

    def _gradients(self, turn: int, degree: int) -> tuple[Tensor, dict[str, Tensor]]:
        _, image, camera = self._view_for(turn)
        target, weight = as_target(image, self.device), self.recipe.ssim_weight
        grads = gradients(self._cloud.values, degree, camera, target, self._background, weight)
        self._strategy.tally(self.steps_done, grads, camera)
        return grads.loss, grads.fields

    def _batch_gradients(self, degree: int) -> tuple[Tensor, dict[str, Tensor]]:
        """The means over a step's views, which the processes take in turn."""
        batch, ranks, strategy = self.recipe.batch, self._ranks, self._strategy
        earlier, strategy.totals, sums = strategy.totals, None, list[Tensor]()
        first = self.steps_done * batch
        for turn in range(first + ranks.rank, first + batch, ranks.count):
            loss, grads = self._gradients(turn, degree)
            own = [loss, *grads.values()]
            sums = [a.add_(b) for a, b in zip(own, sums, strict=True)] if sums else own
        ranks.add_up(sums if strategy.totals is None else [*sums, strategy.totals])
        if earlier is not None:
            strategy.totals = earlier if strategy.totals is None else earlier + strategy.totals
        for total in sums:  # these are the last view's own tensors
            total /= batch
        return loss, grads

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values, for `torch.save`. Further steps change the tensors."""
        cloud = self._cloud
        return {
            "format": _FORMAT,
            "recipe": asdict(self.recipe),
            "capture": self._digest,
            "steps_done": self.steps_done,
            "fields": [list(part) for part in (cloud.values, *cloud.moments)],
            "totals": self._strategy.totals,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a state of the same capture and recipe."""
        if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
            raise ValueError(f"state: expected a trainer's state of format {_FORMAT}")
        for name, value in asdict(self.recipe).items():
            if (theirs := state["recipe"].get(name)) != value:
                raise ValueError(f"state: its {name} is {theirs}, and this run's is {value}")
        if state["capture"] != self._digest:
            raise ValueError("state: it is of other pictures, poses or sizes than this run's")

        def own(tensor: Tensor) -> Tensor:
            return tensor.to(self.device, copy=True, memory_format=torch.contiguous_format)

        parts = [Fields(*map(own, part)) for part in state["fields"]]
        self._cloud.values, *self._cloud.moments = parts
        self._strategy.totals = None if state["totals"] is None else own(state["totals"])
        self.steps_done = state["steps_done"]

    def _random(self, device: torch.device | str, *purpose: object) -> torch.Generator:
        digest = hashlib.sha256(repr((self.recipe.seed, purpose)).encode()).digest()
        return torch.Generator(device).manual_seed(int.from_bytes(digest[:7], "little"))

    def _view_for(self, turn: int) -> View:
        """Every view once, then all again in another order."""
        epoch, place = divmod(turn, len(self._views))
        if self._order[0] != epoch:
            random = self._random("cpu", "epoch", epoch)
            self._order = epoch, torch.randperm(len(self._views), generator=random).tolist()
        return self._views[self._order[1][place]]
