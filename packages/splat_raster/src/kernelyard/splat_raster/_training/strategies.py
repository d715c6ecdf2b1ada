"""What a strategy is, and the two whose schedules are in absolute steps. Steps count from 0."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._ops import updates
from .._ops.step import Tallies
from .._ops.updates import Penalties
from .._scene import Cameras
from .cloud import Cloud, Fields
from .recipe import Recipe

# Makes the current step's generator on a device. Most steps need none, and so skip its cost.
MakeGenerator = Callable[[torch.device | str], torch.Generator]

LEARNING_RATES = {
    "means": 1.6e-4,  # times the scene's extent, and decaying
    "quats": 1e-3,
    "scales": 5e-3,
    "opacities": 5e-2,
    "sh": 2.5e-3,
    "sh_rest": 1.25e-4,
}
_MEANS_DECAY = 0.01  # the share of the means' rate that is left at the end of the run
_STEPS_PER_DEGREE = 1000
_REFINE_AFTER = 500
_REFINE_EVERY = 100
MIN_OPACITY = 0.005  # a fainter Gaussian is dead
_MAX_OPACITY = 1 - 1e-7  # keeps a logit finite


def logit(opacity: float) -> float:
    return math.log(opacity / (1 - opacity))


def rotated(quats: Tensor, vectors: Tensor) -> Tensor:
    real, axis = torch.nn.functional.normalize(quats, dim=1).split([1, 3], 1)
    return vectors + 2 * axis.cross(axis.cross(vectors, 1) + real * vectors, 1)


def rows_where(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def _noise_like(means: Tensor, make_generator: MakeGenerator) -> Tensor:
    return torch.randn(
        means.shape, generator=make_generator(means.device), dtype=means.dtype, device=means.device
    )


class Strategy:
    """A run's schedules, and how it adds and removes Gaussians.

    The hooks stand in the order in which a trainer calls them.
    """

    unit = 1.0  # as in `Frame`
    focal_length = 720.0  # the views' median, in pixels
    # Of the Gaussians that the run began with. The trainer sets and stores both.
    first_count = 0
    from_scene = False
    covered = 0.0  # as in `step.Options`
    lazy_harmonics = False  # whether those above degree 0 are lazy, as in `AdamGroup`

    def __init__(
        self, recipe: Recipe, extent: float, *, unit: float, view_count: int, focal_length: float
    ) -> None:
        self.recipe = recipe
        self.extent = extent
        self.unit = unit
        self.view_count = view_count
        self.focal_length = focal_length
        # All that a strategy remembers between steps: sums over views, with a row for each
        # Gaussian. The trainer adds them up across processes, and stores them in checkpoints.
        self.totals: Tensor | None = None

    @property
    def max_gaussians(self) -> int | None:
        return self.recipe.max_gaussians

    @property
    def max_points(self) -> int | None:
        """How many of a capture's points the run may start from."""
        return self.max_gaussians

    def survey(self, eyes: Tensor, points: Tensor, device: torch.device) -> None:
        """Takes note of where the cameras and the capture's points are, in the run's frame."""

    def begin(self, values: Fields) -> Fields:
        """Adjusts the Gaussians that were made from a capture's points."""
        return values

    def degree(self, step: int) -> int:
        """The least degree of the harmonics."""
        return min(step // _STEPS_PER_DEGREE, self.recipe.sh_degree)

    def plan(self, step: int, cloud: Cloud, make_generator: MakeGenerator) -> None:
        """Starts on what `adapt` will need, so that a GPU has it ready by then."""

    def shrink(self, step: int, camera: Cameras) -> int:
        """How many times smaller a view's picture is made."""
        return 1

    def dropout(self) -> float:
        """The share of the Gaussians that a view is rendered without."""
        return 0

    def tallies(self, step: int, cloud: Cloud) -> Tallies:
        """What each of a step's views adds to `totals`, which this makes if need be."""
        return Tallies()

    def penalties(self, cloud: Cloud) -> Penalties:
        return Penalties()

    def rates(self, step: int) -> dict[str, float]:
        """Adam's learning rates, for a batch of one."""
        decay = _MEANS_DECAY ** min(1, step / self.recipe.steps)
        return LEARNING_RATES | {"means": LEARNING_RATES["means"] * self.extent * decay}

    def adapt(
        self, step: int, cloud: Cloud, means_rate: float, make_generator: MakeGenerator
    ) -> None:
        """Changes the Gaussians, once Adam has taken its step."""

    def _refines(self, step: int, *, stop: int) -> bool:
        """Whether to refine at this step. A run's last steps could not train new Gaussians."""
        in_time = step < stop and step + _REFINE_EVERY <= self.recipe.steps
        return step > _REFINE_AFTER and step % _REFINE_EVERY == 0 and in_time


class CloneAndSplit(Strategy):
    """Adaptive density control (Kerbl et al., 2023).

    A Gaussian whose gradient on the screen is large is cloned if it is small, and split if not.
    """

    _STOP = 15_000
    _RESET_EVERY = 3000
    _RESET_OPACITY = 2 * MIN_OPACITY
    _RECOVERY_STEPS = 1000  # what a scene needs after its opacities are reset
    _MAX_CLONED_SIZE = 0.01  # of a Gaussian's largest scale, in extents
    _MAX_SIZE = 0.1  # likewise; larger Gaussians are pruned, after the first reset
    _SPLIT_SHRINK = 1.6

    def tallies(self, step: int, cloud: Cloud) -> Tallies:
        if step >= self._STOP:
            return Tallies()
        if self.totals is None:
            self.totals = cloud.values.means.new_zeros(len(cloud), 2)
        return Tallies(self.totals)

    def adapt(
        self, step: int, cloud: Cloud, means_rate: float, make_generator: MakeGenerator
    ) -> None:
        if self._refines(step, stop=self._STOP) and self.totals is not None:
            gradient_sums, view_counts = self.totals.unbind(1)
            self._refine(step, cloud, gradient_sums / view_counts.clamp(min=1), make_generator)
            self.totals = None
        if self._resets(step):
            cloud.values.opacities.clamp_(max=logit(self._RESET_OPACITY))
            for moment in cloud.moments:
                moment.opacities.zero_()

    def _resets(self, step: int) -> bool:
        in_time = step < self._STOP and step + self._RECOVERY_STEPS <= self.recipe.steps
        return step > 0 and step % self._RESET_EVERY == 0 and in_time

    def _refine(
        self, step: int, cloud: Cloud, mean_gradients: Tensor, make_generator: MakeGenerator
    ) -> None:
        """Clones, splits and prunes, in one rearrangement of the rows."""
        sizes = cloud.values.scales.amax(1).exp() / self.extent
        grown = mean_gradients > self.recipe.grow_gradient
        alive = cloud.values.opacities >= logit(MIN_OPACITY)
        if step > self._RESET_EVERY:  # one that is about to split is judged by its halves
            alive &= torch.where(grown, sizes / self._SPLIT_SHRINK, sizes) <= self._MAX_SIZE
        grown &= alive
        if self.max_gaussians is not None:
            room = max(0, self.max_gaussians - int(alive.sum()))
            neediest_first = mean_gradients.where(grown, 0).argsort(descending=True, stable=True)
            grown[neediest_first[room:]] = False
        split = grown & (sizes > self._MAX_CLONED_SIZE)

        kept = rows_where(alive & ~split)
        cloned = rows_where(grown & ~split)
        halved = rows_where(split)
        cloud.rearrange(kept, torch.cat([cloned, halved, halved]))

        # Each half moves to a point drawn from the Gaussian that it came from, and shrinks.
        halves, values = slice(len(kept) + len(cloned), None), cloud.values
        means, quats, scales = values.means[halves], values.quats[halves], values.scales[halves]
        means += rotated(quats, _noise_like(means, make_generator) * scales.exp())
        scales -= math.log(self._SPLIT_SHRINK)


class Mcmc(Strategy):
    """Training as Markov chain Monte Carlo (Kheradmand et al., 2024).

    Faint Gaussians wander at random, and dead ones are moved onto the living.
    """

    DEFAULT_MAX_GAUSSIANS = 1_000_000
    _STOP = 25_000
    _INITIAL_SHRINK = 0.1
    _GROWTH = 1.05  # of the number of Gaussians, at each refinement
    _MAX_COPIES = 51  # more copies of one Gaussian are shaped as if there were this many
    _PENALTY = 0.01
    _NOISE = 5e5  # times the means' learning rate

    @property
    def max_gaussians(self) -> int:
        return self.recipe.max_gaussians or self.DEFAULT_MAX_GAUSSIANS

    def begin(self, values: Fields) -> Fields:
        return values._replace(
            scales=values.scales + math.log(self._INITIAL_SHRINK),
            opacities=torch.zeros_like(values.opacities),  # the logit of one half
        )

    def penalties(self, cloud: Cloud) -> Penalties:
        """The regulariser is `_PENALTY` * (the mean opacity + the mean scale in extents)."""
        weight = self._PENALTY / len(cloud)
        return Penalties(opacity=weight, scale=weight / 3 / self.extent)

    def adapt(
        self, step: int, cloud: Cloud, means_rate: float, make_generator: MakeGenerator
    ) -> None:
        if self._refines(step, stop=self._STOP):
            self._relocate_and_grow(cloud, make_generator("cpu"))
        values = cloud.values
        updates.jitter(
            values.means,
            quats=values.quats,
            log_scales=values.scales,
            logit_opacities=values.opacities,
            noise=_noise_like(values.means, make_generator),
            rate=self._NOISE * means_rate / self.extent**3 * self.unit,
        )

    def _relocate_and_grow(self, cloud: Cloud, generator: torch.Generator) -> None:
        """Drops the dead, and adds copies of the living, drawn in proportion to opacity."""
        opacities, count = cloud.values.opacities.cpu().double().sigmoid(), len(cloud)
        alive = rows_where(opacities > MIN_OPACITY)
        new_count = min(self.max_gaussians, max(count + 1, int(self._GROWTH * count)))
        wanted = new_count - len(alive)
        if not len(alive) or wanted <= 0:
            return
        copied = alive[drawn_by_weight(opacities[alive].cumsum(0), wanted, generator)]

        # The sources change first, so that their copies inherit the change.
        sources, times_drawn = copied.unique(return_counts=True)
        copies = (times_drawn + 1).clamp(max=self._MAX_COPIES)
        fainter, shrink = shape_of_copies(opacities[sources], copies)
        values, device = cloud.values, cloud.values.means.device
        sources = sources.to(device)
        logits = fainter.clamp(MIN_OPACITY, _MAX_OPACITY).logit()
        values.opacities[sources] = logits.to(values.opacities)
        values.scales[sources] += shrink.log()[:, None].to(values.scales)
        cloud.clear_moments(sources)
        cloud.rearrange(alive.to(device), copied.to(device))


def drawn_by_weight(
    cumulative: Tensor, count: int, generator: torch.Generator | None = None
) -> Tensor:
    """Draws rows with replacement, in proportion to weights with these float64 running sums.

    `torch.multinomial` would take at most 2^24 rows.
    """
    draws = torch.rand(count, generator=generator, dtype=torch.float64, device=cumulative.device)
    return torch.searchsorted(cumulative, draws * cumulative[-1])


def shape_of_copies(opacities: Tensor, copies: Tensor) -> tuple[Tensor, Tensor]:
    """The opacity, and the factor of the scales, at which so many copies look like their source.

    Together the copies then have the source's peak, and its integral along a line through it.
    """
    each = 1 - (1 - opacities.clamp(max=_MAX_OPACITY)) ** (1 / copies.double())
    # The integral of 1 - (1 - each * bell)^copies along a line, by the binomial theorem.
    term, integral = -torch.ones_like(each), torch.zeros_like(each)
    for k in range(1, int(copies.max()) + 1):
        term = -term * each * (copies - k + 1) / k
        integral += term / math.sqrt(k)
    return each, opacities / integral
