"""`Trainer`, which takes a run's steps one at a time."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._arguments import as_colour
from .._captures.capture import Capture, View
from .._plugin import backend, choose_device
from .._rendering.pictures import centre_of
from .._runtime import Group, Ranks, require_shape, require_tensors
from .._scene import Gaussians
from . import checkpoint
from .cloud import Cloud
from .digests import Digests, digest_of_intrinsics, digest_of_pixels, digest_of_views
from .gradients import gradients
from .recipe import DEFAULTS, Recipe
from .start import initial_values
from .strategies import STRATEGIES
from .views import as_target, checked_views

_LEARNING_RATES = {
    "means": 1.6e-4,  # times the scene's extent, and decaying
    "quats": 1e-3,
    "scales": 5e-3,
    "opacities": 5e-2,
    "sh": 2.5e-3,
    "sh_rest": 1.25e-4,
}
_MEANS_DECAY = 0.01  # the share of the means' rate that is left at the end of the run
_STEPS_PER_DEGREE = 1000
_EXTENT_MARGIN = 1.1


def _on_device(views: Sequence[View], device: torch.device) -> list[View]:
    """Moves the cameras, and the pictures unless they need a quarter of the GPU's free memory."""
    pictures_fit = True
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device.index)
        pictures_fit = 4 * sum(view.image.numel() for view in views) < free_bytes
    return [
        view._replace(
            image=view.image.to(device) if pictures_fit else view.image,
            camera=view.camera.to(device),
        )
        for view in views
    ]


def _centre_and_extent(views: Sequence[View]) -> tuple[Tensor, float]:
    """The cameras' mean position, and the scene's unit of length: about their reach from there."""
    eyes = torch.stack([centre_of(view.camera).cpu() for view in views])
    centre = eyes.mean(0)
    extent = _EXTENT_MARGIN * float((eyes - centre).norm(dim=1).max())
    return centre, extent or 1.0  # cameras in one place give no length


class Trainer:
    """Fits Gaussians to a capture, `recipe.batch` views a step.

    Each step's random numbers follow from the seed and the step's number. So a run repeats to the
    bit, resumed or not: on the CPU always, and on a GPU in torch's deterministic mode.

    With a `torch.distributed` group, each process keeps the whole scene and renders a share of
    each batch. All must make the same calls, on the same kind of device.
    """

    # Users' pickles hold the attributes of this class, of Cloud and of the strategies by name.
    # So keep those names, and give a new attribute a default on its class.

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
        if capture.points is not None:
            require_tensors(**{"capture.points": capture.points})
            require_shape("capture.points", capture.points, len(capture.points), 3)
            if capture.colors is not None:
                require_shape("capture.colors", capture.colors, len(capture.points), 3)

        self.recipe = recipe
        self.device = choose_device(device)
        self.steps_done = 0
        self._views = _on_device(views, self.device)
        self._digest = digest_of_views(capture)
        self._order: tuple[int, list[int]] = (-1, [])  # an epoch, and its order of the views
        colour = as_colour(capture.background)
        self._background = (
            torch.tensor(colour, dtype=torch.float32, device=self.device) if any(colour) else None
        )

        self._ranks = Ranks(group)
        self._ranks.require_same(capture=self._digest, recipe=recipe, device=backend(self.device))
        if recipe.batch < self._ranks.count:
            raise ValueError(f"batch: expected a view for each of {self._ranks.count} processes")

        centre, self._extent = _centre_and_extent(views)
        self._strategy = STRATEGIES[recipe.strategy](recipe, self._extent)
        values = initial_values(
            capture,
            centre=centre,
            extent=self._extent,
            limit=self._strategy.max_gaussians,
            generator=self._generator("cpu", "start"),
        )
        self._cloud = Cloud(self._strategy.begin(values).map(lambda x: x.to(self.device)))

    @property
    def gaussians(self) -> Gaussians:
        """The scene as it is now. Further steps change these tensors in place."""
        return self._cloud.values.gaussians()

    def step(self) -> Tensor:
        """Takes one step, and returns its images' loss without waiting for it."""
        step, cloud, recipe = self.steps_done, self._cloud, self.recipe
        if not len(cloud):
            raise ValueError("capture: every Gaussian was pruned; are its poses right?")
        degree = min(step // _STEPS_PER_DEGREE, recipe.sh_degree)
        cloud.raise_degree(degree)

        if recipe.batch == 1:
            loss, grads = self._view_gradients(step, degree)
        else:
            loss, grads = self._batch_gradients(degree)
        self._strategy.penalise(cloud, grads)

        decay = _MEANS_DECAY ** min(1, step / recipe.steps)
        means_rate = _LEARNING_RATES["means"] * self._extent * decay
        rates = _LEARNING_RATES | {"means": means_rate}
        if recipe.batch > 1:
            rates = {name: rate * recipe.batch**0.5 for name, rate in rates.items()}
        cloud.adam(grads, rates, step + 1)

        self._strategy.adapt(
            step, cloud, means_rate, lambda device: self._generator(device, "step", step)
        )
        self.steps_done += 1
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values, for `torch.save`. Further steps change the tensors."""
        snapshot = checkpoint.Snapshot(self.steps_done, self._cloud, self._strategy.totals)
        return checkpoint.pack(snapshot, recipe=self.recipe, digests=self._digests)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a state of the same capture and recipe, from this or an earlier release."""
        self.steps_done, self._cloud, self._strategy.totals = checkpoint.unpack(
            state, recipe=self.recipe, digests=self._digests, device=self.device
        )

    @cached_property
    def _digests(self) -> Digests:
        """It reads every pixel, so it waits until a state is saved or loaded."""
        views = self._views
        return Digests(self._digest, digest_of_pixels(views), digest_of_intrinsics(views))

    def _view_gradients(self, turn: int, degree: int) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss and gradients of the run's view number `turn`, which the strategy tallies."""
        view = self._view_for(turn)
        target, weight = as_target(view.image, self.device), self.recipe.ssim_weight
        grads = gradients(self._cloud.values, degree, view.camera, target, self._background, weight)
        self._strategy.tally(self.steps_done, grads, view.camera)
        return grads.loss, grads.fields

    def _batch_gradients(self, degree: int) -> tuple[Tensor, dict[str, Tensor]]:
        """The mean loss and gradients of a step's views, which the processes take in turn."""
        batch, ranks, strategy = self.recipe.batch, self._ranks, self._strategy
        # Every process holds the earlier steps' totals already, so they stay out of the sum.
        earlier_totals, strategy.totals = strategy.totals, None

        first_turn = self.steps_done * batch
        turns = range(first_turn + ranks.rank, first_turn + batch, ranks.count)
        loss, grads = self._view_gradients(turns[0], degree)
        for turn in turns[1:]:
            view_loss, view_grads = self._view_gradients(turn, degree)
            loss += view_loss
            for name, grad in view_grads.items():
                grads[name] += grad

        sums = [loss, *grads.values()]
        if strategy.totals is None:
            ranks.add_up(sums)
            strategy.totals = earlier_totals
        else:
            ranks.add_up([*sums, strategy.totals])
            if earlier_totals is not None:
                strategy.totals += earlier_totals
        for total in sums:
            total /= batch
        return loss, grads

    def _view_for(self, turn: int) -> View:
        """Each epoch shows every view once, in an order of its own."""
        epoch, place = divmod(turn, len(self._views))
        ordered_epoch, order = self._order
        if ordered_epoch != epoch:
            generator = self._generator("cpu", "epoch", epoch)
            order = torch.randperm(len(self._views), generator=generator, device="cpu").tolist()
            self._order = epoch, order
        return self._views[order[place]]

    def _generator(self, device: torch.device | str, *purpose: object) -> torch.Generator:
        """Seeded by the recipe and the purpose alone, so a checkpoint needs no random state."""
        digest = hashlib.sha256(repr((self.recipe.seed, purpose)).encode()).digest()
        return torch.Generator(device).manual_seed(int.from_bytes(digest[:7], "little"))
