"""Where Gaussians are added and removed. Steps count from 0."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from .._ops import updates
from .._scene import Cameras
from .cloud import Cloud, Fields
from .gradients import Gradients
from .recipe import Recipe

Random = Callable[[torch.device | str], torch.Generator]  # one step's, made only if it is needed
_FIRST, _EVERY, _LEAST_OPACITY = 500, 100, 0.005


def _logit(opacity: float) -> float:
    return math.log(opacity / (1 - opacity))


def _rotated(quats: Tensor, vectors: Tensor) -> Tensor:
    real, axis = torch.nn.functional.normalize(quats, dim=1).split([1, 3], 1)
    return vectors + 2 * axis.cross(axis.cross(vectors, 1) + real * vectors, 1)


class Strategy:
    def __init__(self, recipe: Recipe, extent: float) -> None:
        self.recipe, self.extent, self.most = recipe, extent, recipe.max_gaussians
        self.totals: Tensor | None = None  # all that it remembers between steps

    def begin(self, values: Fields) -> Fields:
        return values

    def tally(self, step: int, grads: Gradients, camera: Cameras) -> None:
        """Takes note of one view, in `totals`."""

    def penalise(self, cloud: Cloud, grads: Mapping[str, Tensor]) -> None:
        """Adds to a step's gradients."""

    def adapt(self, step: int, cloud: Cloud, means_rate: float, random: Random) -> None:
        """After the optimiser."""

    def _refines(self, step: int, last: int) -> bool:
        """Not in the run's last round, which would leave new Gaussians untrained."""
        return _FIRST < step < min(last, self.recipe.steps - _EVERY + 1) and step % _EVERY == 0


class CloneAndSplit(Strategy):
    """Kerbl et al., 2023."""

    _LAST, _RESET_EVERY, _RECOVERY = 15_000, 3000, 1000

    def tally(self, step: int, grads: Gradients, camera: Cameras) -> None:
        if step >= self._LAST:
            return
        if self.totals is None:
            self.totals = torch.zeros_like(grads.means2d)
        updates.tally(
            self.totals,
            grad_means2d=grads.means2d,
            radii=grads.radii,
            width=camera.width,
            height=camera.height,
        )

    def adapt(self, step: int, cloud: Cloud, means_rate: float, random: Random) -> None:
        if self._refines(step, self._LAST) and self.totals is not None:
            self._refine(step, cloud, self.totals[:, 0] / self.totals[:, 1].clamp(min=1), random)
            self.totals = None
        in_time = step < self._LAST and step + self._RECOVERY <= self.recipe.steps
        if step and step % self._RESET_EVERY == 0 and in_time:
            cloud.values.opacities.clamp_(max=_logit(2 * _LEAST_OPACITY))
            for moment in cloud.moments:
                moment.opacities.zero_()

    def _refine(self, step: int, cloud: Cloud, pulls: Tensor, random: Random) -> None:
        sizes = cloud.values.scales.amax(1).exp() / self.extent
        grown = pulls > self.recipe.grow_gradient
        alive = cloud.values.opacities >= _logit(_LEAST_OPACITY)
        if step > self._RESET_EVERY:
            alive &= sizes.where(~grown, sizes / 1.6) <= 0.1
        grown &= alive
        if self.most is not None:  # the most needed first
            room = max(0, self.most - int(alive.sum()))
            grown[pulls.where(grown, 0).argsort(descending=True, stable=True)[room:]] = False
        split = grown & (sizes > 0.01)
        kept, cloned, halves = (x.nonzero()[:, 0] for x in (alive & ~split, grown & ~split, split))
        cloud.rearrange(kept, torch.cat([cloned, halves, halves]))
        means, quats, scales = (x[len(kept) + len(cloned) :] for x in cloud.values[:3])
        noise = torch.randn(means.shape, generator=random(means.device), device=means.device)
        means += _rotated(quats, noise * scales.exp())
        scales -= math.log(1.6)


class Mcmc(Strategy):
    """Kheradmand et al., 2024."""

    _LAST, _MOST_COPIES, _PENALTY, _NOISE = 25_000, 51, 0.01, 5e5

    def __init__(self, recipe: Recipe, extent: float) -> None:
        super().__init__(recipe, extent)
        self.most = recipe.max_gaussians or 1_000_000

    def begin(self, values: Fields) -> Fields:
        opacities = torch.zeros_like(values.opacities)
        return values._replace(scales=values.scales + math.log(0.1), opacities=opacities)

    def penalise(self, cloud: Cloud, grads: Mapping[str, Tensor]) -> None:
        """Adds the gradient of 0.01 * (the mean opacity + the mean scale)."""
        opacities, weight = cloud.values.opacities.sigmoid(), self._PENALTY / len(cloud)
        grads["opacities"].addcmul_(opacities, 1 - opacities, value=weight)
        grads["scales"].add_(cloud.values.scales.exp(), alpha=weight / 3 / self.extent)

    def adapt(self, step: int, cloud: Cloud, means_rate: float, random: Random) -> None:
        if self._refines(step, self._LAST):
            self._refine(cloud, random("cpu"))
        means = cloud.values.means
        noise = torch.randn(means.shape, generator=random(means.device), device=means.device)
        rate = self._NOISE * means_rate / self.extent**3
        updates.jitter(
            means,
            quats=cloud.values.quats,
            log_scales=cloud.values.scales,
            logit_opacities=cloud.values.opacities,
            noise=noise,
            rate=rate,
        )

    def _refine(self, cloud: Cloud, random: torch.Generator) -> None:
        """Moving the dead and growing both copy the living, so they are one draw."""
        opacities, count = cloud.values.opacities.cpu().double().sigmoid(), len(cloud)
        alive = (opacities > _LEAST_OPACITY).nonzero()[:, 0]
        wanted = min(self.most or count, max(count + 1, int(1.05 * count))) - len(alive)
        if not len(alive) or wanted <= 0:
            return
        shares = opacities[alive].cumsum(0)
        draws = torch.rand(wanted, generator=random, dtype=torch.float64) * shares[-1]
        copied = alive[torch.searchsorted(shares, draws)]
        sources, copies = copied.unique(return_counts=True)
        fainter, shrink = shared_out(opacities[sources], (copies + 1).clamp(max=self._MOST_COPIES))
        values, device = cloud.values, cloud.values.means.device
        sources = sources.to(device)
        values.opacities[sources] = fainter.clamp(_LEAST_OPACITY, 1 - 1e-7).logit().to(values.means)
        values.scales[sources] += shrink.log()[:, None].to(values.means)
        cloud.forget(sources)
        cloud.rearrange(alive.to(device), copied.to(device))


def shared_out(opacities: Tensor, copies: Tensor) -> tuple[Tensor, Tensor]:
    """The opacity, and the factor of the scales, at which so many copies look like one Gaussian."""
    each = 1 - (1 - opacities.clamp(max=1 - 1e-7)) ** (1 / copies.double())
    # The integral of 1 - (1 - each * bell)^copies along a line, by the binomial theorem.
    term, total = -torch.ones_like(each), torch.zeros_like(each)
    for k in range(1, int(copies.max()) + 1):
        term = -term * each * (copies - k + 1) / k
        total += term / math.sqrt(k)
    return each, opacities / total
