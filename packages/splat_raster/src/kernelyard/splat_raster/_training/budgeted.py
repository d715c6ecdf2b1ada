"""The budgeted strategy, whose every schedule is a share of the run."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from .._ops import updates
from .._scene import Cameras
from .cloud import Cloud
from .gradients import Gradients, Wanted
from .strategies import (
    LEARNING_RATES,
    MIN_OPACITY,
    MakeGenerator,
    Strategy,
    logit,
    penalise_opacity,
    rotated,
    rows_where,
)

_TALLIES = 3  # for each Gaussian: its pull, the views that saw it, and its blame


def _pulls_and_blames(totals: Tensor) -> tuple[Tensor, Tensor]:
    """The parts [N, 2] and [N] of flat totals. The tallying kernel needs the first contiguous."""
    count = len(totals) // _TALLIES
    return totals[: 2 * count].view(count, 2), totals[2 * count :]


class Budgeted(Strategy):
    """Grows to `max_gaussians` by splitting the Gaussians that are most to blame for the error.

    docs/splat-training.md gives the whole recipe, and the papers that its parts come from.
    """

    DEFAULT_MAX_GAUSSIANS = 1_000_000
    _GROWTH_SHARE = 0.7  # of the run
    _BLAMED_VIEWS = 10  # the last so many before a refinement
    _PULL = 1.5  # times `grow_gradient`, since a sum without signs is larger
    # A split along the longest axis.
    _SPLIT_OFFSET = 1.35  # in standard deviations
    _SPLIT_LONG, _SPLIT_SHORT, _SPLIT_OPACITY = 0.55, 0.893, 0.6
    _FADINGS = 10  # opacities are halved each tenth of the run, while it grows
    _FADED_OPACITY = 1 / 128
    _RATES = LEARNING_RATES | {"opacities": 2.5e-2, "sh_rest": 5e-4}
    _UNHURRIED_STEPS, _MOST_HASTE = 7000, 2.5
    _MEANS_DECAY = 0.03
    _VIEWS_FOR_HARMONICS = 50  # with fewer, the harmonics learn in proportion more slowly
    _DROPOUT, _MOST_DROPOUT = 2.3e-3, 0.1
    _PENALTY, _UNPENALISED_DROPOUT = 0.6, 0.01
    _FIRST_SHRINK = 5
    _LEAST_SIDE = 32  # in pixels, of a shrunk picture

    @property
    def max_gaussians(self) -> int:
        return self.recipe.max_gaussians or self.DEFAULT_MAX_GAUSSIANS

    @property
    def max_points(self) -> int:
        return -(-self.max_gaussians // 2)  # the rest goes where the pictures need it

    @property
    def _growth_steps(self) -> float:
        return self._GROWTH_SHARE * self.recipe.steps

    @property
    def _period(self) -> int:
        return min(max(self.recipe.steps // 50, 20), 100)

    def _growth_left(self, step: int) -> float:
        return max(0, 1 - step / self._growth_steps)

    def _coarseness(self, step: int) -> int:
        """How many times smaller the pictures are. They would blur a scene that has detail."""
        return 1 if self.from_scene else int(self._FIRST_SHRINK ** self._growth_left(step))

    def shrink(self, step: int, camera: Cameras) -> int:
        most = min(camera.width, camera.height) // self._LEAST_SIDE
        return max(1, min(self._coarseness(step), most))

    def dropout(self) -> float:
        """A scene learns its photographs by heart if they are few, and each is seen often."""
        epochs = self.recipe.steps * self.recipe.batch / self.view_count
        return min(self._DROPOUT * epochs / self.view_count, self._MOST_DROPOUT)

    def degree(self, step: int) -> int:
        return min(step // min(1000, max(1, self.recipe.steps // 10)), self.recipe.sh_degree)

    def rates(self, step: int) -> dict[str, float]:
        # The means keep their first rate until the pictures reach their full size.
        coarse_share = 1 - math.log(2, self._FIRST_SHRINK)
        coarse_steps = 0 if self.from_scene else coarse_share * self._growth_steps
        progress = (step - coarse_steps) / (self.recipe.steps - coarse_steps)
        decay = self._MEANS_DECAY ** min(max(progress, 0), 1)
        # A short run needs larger steps to arrive. Only the base colour is the worse for them.
        haste = min(max(math.sqrt(self._UNHURRIED_STEPS / self.recipe.steps), 1), self._MOST_HASTE)
        rates = {name: haste * rate for name, rate in self._RATES.items()}
        rates["sh"] = self._RATES["sh"]
        rates["means"] *= self.extent * decay
        rates["sh_rest"] *= min(1, self.view_count / self._VIEWS_FOR_HARMONICS)
        return rates

    def _next_refinement(self, step: int) -> int | None:
        """The first step from this one on that refines."""
        period = self._period
        next_one = max(2, -(-step // period)) * period
        return next_one if next_one < self._growth_steps else None

    def wanted(self, step: int) -> Wanted:
        refinement = self._next_refinement(step)
        if refinement is None:
            return Wanted()
        views_left = (refinement - step) * self.recipe.batch
        return Wanted(absgrad=True, blame=views_left < self._BLAMED_VIEWS)

    def tally(self, step: int, grads: Gradients, camera: Cameras) -> None:
        if grads.absgrad is None:
            return
        if self.totals is None:
            self.totals = grads.absgrad.new_zeros(_TALLIES * len(grads.absgrad))
        pulls, blames = _pulls_and_blames(self.totals)
        updates.tally(
            pulls,
            grad_means2d=grads.absgrad,
            radii=grads.radii,
            width=camera.width,
            height=camera.height,
        )
        if grads.blame is not None:  # each view has the same say, however large its error
            total = grads.blame.sum().clamp(min=torch.finfo(torch.float32).tiny)
            blames += grads.blame / total * grads.blame.count_nonzero()

    def penalise(self, cloud: Cloud, grads: Mapping[str, Tensor]) -> None:
        """Where views are very few, it clears the haze that only one of them asks for."""
        if (excess := self.dropout() - self._UNPENALISED_DROPOUT) > 0:
            penalise_opacity(cloud, grads, self._PENALTY * excess)

    def adapt(
        self, step: int, cloud: Cloud, means_rate: float, make_generator: MakeGenerator
    ) -> None:
        if step == self._next_refinement(step) and self.totals is not None:
            self._refine(step, cloud, self.totals, make_generator)
            self.totals = None
        if self._fades(step):
            opacities = cloud.values.opacities
            faded = (opacities.sigmoid() / 2).clamp(min=self._FADED_OPACITY).logit()
            torch.minimum(opacities, faded, out=opacities)
            for moment in cloud.moments:
                moment.opacities.zero_()
        if step == self.recipe.steps - 1:  # the dead would only fill the file
            alive = rows_where(self._alive(cloud))
            cloud.rearrange(alive, alive[:0])

    def _fades(self, step: int) -> bool:
        every = max(self.recipe.steps // self._FADINGS, 5 * self._period)
        return 0 < step < self._growth_steps and step % every == 0

    def _alive(self, cloud: Cloud) -> Tensor:
        return cloud.values.opacities >= logit(MIN_OPACITY)

    def _allowance(self, step: int) -> int:
        """How many Gaussians there may be after this step. It rises with the pictures' size."""
        period, first = self._period, self.first_count
        share = math.sqrt(min(1, (step + period) / (self._growth_steps - period)))
        share /= self._coarseness(step) ** self._growth_left(step)
        return first + int((self.max_gaussians - first) * share)

    def _refine(
        self, step: int, cloud: Cloud, totals: Tensor, make_generator: MakeGenerator
    ) -> None:
        """Drops the dead, and splits as many of the candidates as the allowance has room for."""
        pulls, blames = _pulls_and_blames(totals)
        pull_sums, view_counts = pulls.unbind(1)
        alive = self._alive(cloud)
        pulled = pull_sums / view_counts.clamp(min=1) >= self._PULL * self.recipe.grow_gradient
        # The largest of blames over exponential variates are a draw in proportion to blame.
        variates = torch.empty_like(blames).exponential_(generator=make_generator(blames.device))
        candidates = alive & pulled & (blames > 0)
        keys = (blames / variates).where(candidates, -1)
        alive_count, candidate_count = torch.stack([alive.sum(), candidates.sum()]).tolist()
        count = max(0, min(self._allowance(step) - alive_count, candidate_count))
        split = keys.argsort(descending=True, stable=True)[:count].sort().values

        alive[split] = False
        kept = rows_where(alive)
        cloud.rearrange(kept, split.repeat_interleave(2))
        self._part(cloud, slice(len(kept), None))

    def _part(self, cloud: Cloud, twins: slice) -> None:
        """Turns pairs of copies into the two ends of the Gaussian that they were copied from."""
        means, quats, scales, opacities, *_ = cloud.values.map(lambda tensor: tensor[twins])
        longest = scales.argmax(1, keepdim=True) == torch.arange(3, device=scales.device)
        offsets = rotated(quats, self._SPLIT_OFFSET * scales.exp() * longest)
        means[0::2] += offsets[0::2]
        means[1::2] -= offsets[1::2]
        scales += math.log(self._SPLIT_SHORT)
        scales += math.log(self._SPLIT_LONG / self._SPLIT_SHORT) * longest.float()
        opacities.copy_((self._SPLIT_OPACITY * opacities.sigmoid()).logit())
