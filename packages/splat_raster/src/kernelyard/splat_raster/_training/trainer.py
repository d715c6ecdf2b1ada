"""`Trainer`, which takes a run's steps one at a time."""

import hashlib
import statistics
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._arguments import as_colour
from .._captures.capture import Capture, View
from .._ops import updates
from .._ops.step import Exposure, Lesson, Options, descend
from .._plugin import backend, choose_device
from .._runtime import Group, Ranks, some_of
from .._scene import Gaussians, moved
from . import checkpoint, corrections, smoothing
from .budgeted import Budgeted
from .cloud import Cloud, Fields
from .digests import (
    Digests,
    digest_of_intrinsics,
    digest_of_pixels,
    digest_of_tensors,
    digest_of_views,
)
from .format_1 import readings_of
from .frame import Frame, eyes_of, frame_of, frame_of_format_1
from .lessons import gradients, lesson_of, photograph_of
from .recipe import DEFAULTS, Recipe
from .start import Points, face_away, usable_points, values_of_scene, values_on_points
from .strategies import CloneAndSplit, Mcmc, Strategy
from .views import checked_views, on_device

_STRATEGIES: dict[str, type[Strategy]] = {
    "default": CloneAndSplit,
    "mcmc": Mcmc,
    "budgeted": Budgeted,
}
_BACKDROPS = 1021  # random colours to lay transparent views over


class Trainer:
    """Fits Gaussians to a capture, `recipe.batch` views a step.

    Each step's random numbers follow from the seed and the step's number. So a run repeats to the
    bit, resumed or not: on the CPU always, and on a GPU in torch's deterministic mode.

    With a `torch.distributed` group, each process keeps the whole scene and renders a share of
    each batch. All must make the same calls, on the same kind of device.

    `start` is a scene to train on from, in place of the capture's points. It is copied.
    """

    # Users' pickles hold the attributes of this class, of Cloud and of the strategies by name.
    # So keep those names, and give a new attribute a default on its class or in `__setstate__`.
    _as_format_1 = False
    _places: Tensor | None = None  # the capture's points, in its first view's frame
    _start_digest: str | None = None
    _least_log_scales: Tensor | None = None

    def __init__(
        self,
        capture: Capture,
        recipe: Recipe = DEFAULTS,
        *,
        device: torch.device | str | None = None,
        group: Group | None = None,
        start: Gaussians | None = None,
    ) -> None:
        if not isinstance(capture, Capture):
            raise TypeError(f"capture: expected a Capture, got {type(capture).__name__}")
        if not isinstance(recipe, Recipe):
            raise TypeError(f"recipe: expected a Recipe, got {type(recipe).__name__}")
        views, points = checked_views("capture.train", capture.train), usable_points(capture)

        self.recipe = recipe
        self.device = choose_device(device)
        self.steps_done = 0
        self._colour = colour = as_colour(capture.background)
        self._places = points.places
        self._use(views, frame_of(views, points.places))
        self._digest = digest_of_views(capture.train, colour)
        if strays := [views[number].name for number in self._frame.strays]:
            message = f"left out for standing far from the rest of the scene: {some_of(strays)}"
            warnings.warn(f"capture: {message}", stacklevel=2)

        values = self._first_values(points, start)
        self._strategy.first_count = len(values.means)
        self._cloud = Cloud(values.map(lambda x: x.to(self.device)))

        self._ranks = Ranks(group)
        self._ranks.require_same(
            capture=self._digest,
            recipe=recipe,
            device=backend(self.device),
            start=self._start_digest,
        )
        if recipe.batch < self._ranks.count:
            raise ValueError(f"batch: expected a view for each of {self._ranks.count} processes")

    def _use(self, views: Sequence[View], frame: Frame) -> None:
        """Sets all that follows from the views and the frame."""
        recipe, device = self.recipe, self.device
        self._given_views, self._frame = views, frame
        views = frame.views(views)
        self._views = on_device(views, device)
        self._order: tuple[int, list[int]] = (-1, [])  # an epoch, and its order of the views
        self._strategy: Strategy = _STRATEGIES[recipe.strategy](
            recipe,
            frame.extent,
            unit=frame.unit,
            view_count=len(views),
            focal_length=statistics.median(float(view.camera.Ks[0, 0]) for view in views),
        )
        eyes = eyes_of(views)
        if self._places is not None:
            places = moved(self._places, old=self._given_views[0].origin, new=frame.origin)
            self._strategy.survey(eyes, places, device)
        self._tables: dict[str, corrections.Table] = {}
        if recipe.exposure:
            self._tables["exposure"] = corrections.exposures(len(self._views), device)
        if recipe.refine_poses:
            self._tables["poses"] = corrections.pose_errors(eyes, device)

    def _first_values(self, points: Points, start: Gaussians | None) -> Fields:
        frame, strategy = self._frame, self._strategy
        if start is None:
            places = moved(points.places, old=self._given_views[0].origin, new=frame.origin)
            values = values_on_points(
                points._replace(places=places),
                self._views,
                extent=frame.extent,
                limit=strategy.max_points,
                generator=self._generator("cpu", "start"),
            )
            values = strategy.begin(values)
        else:
            degree, limit = self.recipe.sh_degree, strategy.max_gaussians
            values = values_of_scene(start, frame, degree=degree, limit=limit)
            self._start_digest, strategy.from_scene = digest_of_tensors(values), True
        if face_away(self._views, values.means):
            subject = "its points" if start is None else "the scene that it starts from"
            warnings.warn(
                f"capture: its cameras face away from {subject}. Are the poses in other axes than"
                " their file's format has, or from another reconstruction?",
                stacklevel=3,
            )
        return values

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_frame" not in state:  # it was pickled when checkpoints had format 1
            self._as_format_1, self._frame, self._tables = True, Frame(state["_extent"]), {}
            self._given_views, background = self._views, state["_background"]
            self._colour = as_colour((0, 0, 0) if background is None else background.tolist())

    @property
    def gaussians(self) -> Gaussians:
        """The scene as it is now. Further steps may change these tensors in place."""
        scene = self._frame.scene(self._cloud.values.gaussians())
        return scene.marked(antialiased=self.recipe.antialiased)

    def step(self) -> Tensor:
        """Takes one step, and returns its images' loss without waiting for it."""
        step, cloud, recipe, strategy = self.steps_done, self._cloud, self.recipe, self._strategy
        if not len(cloud):
            raise ValueError("capture: every Gaussian was pruned; are its poses right?")
        cloud.raise_degree(strategy.degree(step))

        def make_generator(device: torch.device | str) -> torch.Generator:
            return self._generator(device, "step", step)

        strategy.plan(step, cloud, make_generator)

        rates = strategy.rates(step)
        means_rate = rates["means"]
        if recipe.batch == 1 and not recipe.refine_poses:
            loss = self._descend(rates)
        else:
            loss = self._descend_by_gradients(rates)
        for table in self._tables.values():
            table.adam(step + 1, progress=min(1, step / recipe.steps), batch=recipe.batch)

        means = cloud.values.means
        strategy.adapt(step, cloud, means_rate, make_generator)
        if recipe.antialiased:
            self._smooth(has_new_rows=cloud.values.means is not means)
        self.steps_done += 1
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values, for `torch.save`. Further steps change the tensors."""
        snapshot = checkpoint.Snapshot(
            steps_done=self.steps_done,
            frame=self._frame,
            as_format_1=self._as_format_1,
            start_digest=self._start_digest,
            cloud=self._cloud,
            totals=self._strategy.totals,
            first_count=self._strategy.first_count,
            corrections={name: table.parts for name, table in self._tables.items()},
            least_log_scales=self._least_log_scales,
        )
        return checkpoint.pack(snapshot, recipe=self.recipe, digests=self._digests)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a state of the same capture and recipe, from this or an earlier release."""
        snapshot, digests = checkpoint.unpack(state, recipe=self.recipe, device=self.device)
        views, own_digests = self._given_views, self._digests
        if snapshot.as_format_1 and not self._as_format_1:
            views, own_digests = self._views_of_format_1(digests.views)
        digests.require_same(own_digests)
        if self._start_digest not in (None, snapshot.start_digest):
            raise ValueError("state: it did not begin from the scene that this run starts from")

        frame = snapshot.frame or frame_of_format_1(views)
        if frame != self._frame or views is not self._given_views:
            self._views = []  # a GPU may not hold the pictures twice
            self._use(views, frame)
        self._digest, self._digests = own_digests.views, own_digests
        self.steps_done, self._cloud = snapshot.steps_done, snapshot.cloud
        self._as_format_1, self._start_digest = snapshot.as_format_1, snapshot.start_digest
        self._least_log_scales = snapshot.least_log_scales
        strategy = self._strategy
        strategy.totals, strategy.first_count = snapshot.totals, snapshot.first_count
        strategy.from_scene = snapshot.start_digest is not None
        for name, table in self._tables.items():
            table.parts = snapshot.corrections[name]

    @cached_property
    def _digests(self) -> Digests:
        """It reads every pixel, so it waits until a state is saved or loaded."""
        views = self._given_views
        return Digests(self._digest, digest_of_pixels(views), digest_of_intrinsics(views))

    def _views_of_format_1(self, digest: str) -> tuple[Sequence[View], Digests]:
        """The reading of this run's capture that has the digest, or else this run's own."""
        for views in readings_of(self._given_views):
            if digest_of_views(views, self._colour) == digest:
                views = checked_views("capture.train", views)
                return views, Digests(digest, digest_of_pixels(views), digest_of_intrinsics(views))
        return self._given_views, self._digests

    def _smooth(self, *, has_new_rows: bool) -> None:
        values, is_due = self._cloud.values, self.steps_done % smoothing.MEASURE_EVERY == 0
        if len(self._cloud):
            if has_new_rows or is_due or self._least_log_scales is None:
                self._least_log_scales = smoothing.least_log_scales(values.means, self._views)
            values.scales.clamp_(min=self._least_log_scales)

    @cached_property
    def _backdrops(self) -> list[list[float]]:
        generator = self._generator("cpu", "backdrops")
        colours = torch.rand(_BACKDROPS, 3, generator=generator, dtype=torch.float32, device="cpu")
        return colours.tolist()

    def _lesson(self, turn: int, number: int, view: View) -> Lesson:
        """That of the run's view `turn`, which is the capture's view `number`."""
        step, recipe, strategy = self.steps_done, self.recipe, self._strategy
        # Over a colour that keeps changing, only a scene that is empty there matches the view.
        backdrop = self._colour if view.alpha is None else self._backdrops[turn % _BACKDROPS]
        shrink = strategy.shrink(step, view.camera)
        exposure = None
        if table := self._tables.get("exposure"):
            exposure = Exposure(table.values[number], grad=table.values.new_empty(4))
        return lesson_of(
            self._cloud.values,
            view,
            photograph_of(
                view, self.device, background=self._colour, backdrop=backdrop, shrink=shrink
            ),
            Options(
                recipe.ssim_weight,
                strategy.dropout(),
                seed=self._seed("dropout", turn),
                covered=strategy.covered,
            ),
            antialiased=recipe.antialiased,
            exposure=exposure,
            tallies=strategy.tallies(step, self._cloud),
        )

    def _end_lesson(self, lesson: Lesson, number: int) -> None:
        self._views[number]._let_go()
        if lesson.exposure:
            self._tables["exposure"].grad[number] += lesson.exposure.grad[:3]

    def _descend(self, rates: Mapping[str, float]) -> Tensor:
        """The quick way to take a step, which stores no gradient. It serves for a single view."""
        step, cloud, strategy = self.steps_done, self._cloud, self._strategy
        number = self._view_number(step)
        lesson = self._lesson(step, number, self._views[number])
        groups = cloud.groups(rates, lazy_harmonics=strategy.lazy_harmonics)
        loss = descend(lesson, groups, strategy.penalties(cloud), step=step + 1)
        self._end_lesson(lesson, number)
        return loss

    def _descend_by_gradients(self, rates: Mapping[str, float]) -> Tensor:
        cloud, strategy = self._cloud, self._strategy
        loss, grads = self._batch_gradients()
        updates.penalise(
            strategy.penalties(cloud),
            logit_opacities=cloud.values.opacities,
            log_scales=cloud.values.scales,
            grad_opacities=grads.opacities,
            grad_scales=grads.scales,
        )
        rates = {name: rate * self.recipe.batch**0.5 for name, rate in rates.items()}
        groups = cloud.groups(rates, lazy_harmonics=strategy.lazy_harmonics, grads=grads)
        updates.adam(groups, step=self.steps_done + 1)
        return loss

    def _view_gradients(self, turn: int) -> tuple[Tensor, Fields]:
        number = self._view_number(turn)
        view, poses, grad_viewmat = self._views[number], self._tables.get("poses"), None
        if poses:
            camera, pose_backward = corrections.corrected_camera(
                view.camera, poses.values[number], self._frame.extent
            )
            view, grad_viewmat = view._replace(camera=camera), camera.viewmats.new_empty(4, 4)
        lesson = self._lesson(turn, number, view)
        loss, grads = gradients(lesson, self._cloud.values, grad_viewmat=grad_viewmat)
        self._end_lesson(lesson, number)
        if poses and grad_viewmat is not None:
            poses.grad[number] += pose_backward(grad_viewmat)
        return loss, grads

    def _batch_gradients(self) -> tuple[Tensor, Fields]:
        """The mean loss and gradients of a step's views, which the processes take in turn."""
        batch, ranks, strategy = self.recipe.batch, self._ranks, self._strategy
        if batch == 1:
            return self._view_gradients(self.steps_done)
        # Every process holds the earlier steps' totals already, so they stay out of the sum.
        earlier_totals, strategy.totals = strategy.totals, None

        first_turn = self.steps_done * batch
        turns = range(first_turn + ranks.rank, first_turn + batch, ranks.count)
        loss, grads = self._view_gradients(turns[0])
        for turn in turns[1:]:
            view_loss, view_grads = self._view_gradients(turn)
            loss += view_loss
            for total, grad in zip(grads, view_grads, strict=True):
                total.add_(grad)

        sums = [loss, *grads, *(table.grad for table in self._tables.values())]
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

    def _view_number(self, turn: int) -> int:
        """Each epoch shows every view once, in an order of its own."""
        epoch, place = divmod(turn, len(self._views))
        ordered_epoch, order = self._order
        if ordered_epoch != epoch:
            generator = self._generator("cpu", "epoch", epoch)
            order = torch.randperm(len(self._views), generator=generator, device="cpu").tolist()
            self._order = epoch, order
        return order[place]

    def _seed(self, *purpose: object) -> int:
        """From the recipe and the purpose alone, so a checkpoint needs no random state."""
        digest = hashlib.sha256(repr((self.recipe.seed, purpose)).encode()).digest()
        return int.from_bytes(digest[:7], "little")

    def _generator(self, device: torch.device | str, *purpose: object) -> torch.Generator:
        return torch.Generator(device).manual_seed(self._seed(*purpose))
