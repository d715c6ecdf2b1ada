"""The budgeted strategy, whose every schedule is a share of the run."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .._formats.stored import morton_order
from .._ops.step import Tallies
from .._ops.updates import Penalties
from .._scene import Cameras
from .clearance import Clearance, clearance_of
from .cloud import Cloud, Fields
from .strategies import (
    LEARNING_RATES,
    MIN_OPACITY,
    MakeGenerator,
    Strategy,
    logit,
    rotated,
    rows_where,
)

_TALLIES = 3  # for each Gaussian: its pull, the views that saw it, and its blame


def _pulls_and_blames(totals: Tensor) -> tuple[Tensor, Tensor]:
    """The parts [N, 2] and [N] of flat totals."""
    count = len(totals) // _TALLIES
    return totals[: 2 * count].view(count, 2), totals[2 * count :]


class _Plan(NamedTuple):
    """What a refinement goes by. It lasts from the start of a step to its end."""

    alive: Tensor
    ranking: Tensor
    """The rows, with the candidates for a split first, in the order in which they were drawn."""
    counts: Tensor
    """Of the living and of the candidates. They reach the host by the event `counted`."""
    counted: torch.cuda.Event | None


class Budgeted(Strategy):
    """Grows to `max_gaussians` by splitting the Gaussians that are most to blame for the error.

    docs/reference/splat-training.md gives the whole recipe, and the papers behind it.
    """

    DEFAULT_MAX_GAUSSIANS = 1_000_000
    lazy_harmonics = True  # they are three quarters of the values, and most are out of sight
    covered = 1 / 255  # much more would let the scene hide its faults behind the cut
    _GROWTH_SHARE = 0.7  # of the run
    _BLAMED_VIEWS = 10  # the last so many before a refinement
    # Times `grow_gradient`. Those with a weak pull split only if the strong ones leave room.
    _STRONG_PULL, _WEAK_PULL = 1.5, 0.5
    # A split along the longest axis.
    _SPLIT_OFFSET = 1.35  # in standard deviations
    _SPLIT_LONG, _SPLIT_SHORT, _SPLIT_OPACITY = 0.55, 0.893, 0.6
    _FADINGS = 10  # opacities are halved each tenth of the run, while it grows
    _FADED_OPACITY = 1 / 128
    _CLEARING_SHARE = 0.95  # of the run; the rest makes up for the haze that was cleared last
    _CLEARED_LOGIT = -20  # too faint to be drawn, so it gets no gradient and is dropped later
    _RATES = LEARNING_RATES | {"opacities": 2.5e-2, "sh_rest": 5e-4}
    _UNHURRIED_STEPS, _MOST_HASTE = 7000, 2.5
    # The means' first rate is in pixels, as seen from one extent away. Much more keeps fine detail
    # from settling. The bounds on the focal length keep it within reason for any lens.
    _MEANS_STRIDE, _FOCAL_LENGTHS = 0.115, (500, 1500)
    _MEANS_DECAY = 0.03
    # The other rates fall in this last share of the run, or the scene would follow its last views.
    _SETTLING_SHARE, _SETTLED_RATE = 0.4, 0.05
    _VIEWS_FOR_HARMONICS = 50  # with fewer, the harmonics learn in proportion more slowly
    _DROPOUT, _MOST_DROPOUT = 2.3e-3, 0.1
    _PENALTY, _UNPENALISED_DROPOUT = 0.6, 0.01
    _FIRST_SHRINK = 5
    _LEAST_SIDE = 32  # in pixels, of a shrunk picture

    _plan: _Plan | None = None
    _clearance: Clearance | None = None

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

    def survey(self, eyes: Tensor, points: Tensor, device: torch.device) -> None:
        self._clearance = clearance_of(eyes, points, device)

    def begin(self, values: Fields) -> Fields:
        """Neighbours are seen together, so a GPU can pass over whole runs of unseen rows."""
        return values.rows(morton_order(values.means))

    def plan(self, step: int, cloud: Cloud, make_generator: MakeGenerator) -> None:
        """Ranks the Gaussians for a refinement at this step's end, which then need not wait."""
        self._plan = None
        if step != self._next_refinement(step) or self.totals is None:
            return
        pulls, blames = _pulls_and_blames(self.totals)
        pull_sums, view_counts = pulls.unbind(1)
        alive = self._alive(cloud)
        mean_pulls = pull_sums / view_counts.clamp(min=1) / self.recipe.grow_gradient
        # The largest of blames over exponential variates are a draw in proportion to blame.
        variates = torch.empty_like(blames).exponential_(generator=make_generator(blames.device))
        draws = blames / variates
        candidates = alive & (mean_pulls >= self._WEAK_PULL) & (blames > 0)
        keys = draws.where(mean_pulls >= self._STRONG_PULL, -1 / draws)  # the order stays the same
        ranking = keys.where(candidates, -math.inf).argsort(descending=True, stable=True)
        counts = torch.stack([alive, candidates]).sum(1).to("cpu", non_blocking=True)
        counted = torch.cuda.current_stream(alive.device).record_event() if alive.is_cuda else None
        self._plan = _Plan(alive, ranking, counts, counted)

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
        left = min(max(1 - step / self.recipe.steps, 0) / self._SETTLING_SHARE, 1)
        settling = self._SETTLED_RATE + (1 - self._SETTLED_RATE) * left
        rates = {name: settling * rate for name, rate in rates.items()}
        shortest, longest = self._FOCAL_LENGTHS
        pixel = self.extent / min(max(self.focal_length, shortest), longest)
        rates["means"] = haste * self._MEANS_STRIDE * pixel * decay
        rates["sh_rest"] *= min(1, self.view_count / self._VIEWS_FOR_HARMONICS)
        return rates

    def _next_refinement(self, step: int) -> int | None:
        """The first step from this one on that refines."""
        period = self._period
        next_one = max(2, -(-step // period)) * period
        return next_one if next_one < self._growth_steps else None

    def tallies(self, step: int, cloud: Cloud) -> Tallies:
        refinement = self._next_refinement(step)
        if refinement is None or refinement == step:
            return Tallies()
        if self.totals is None:
            self.totals = cloud.values.means.new_zeros(_TALLIES * len(cloud))
        views_left = (refinement - step - 1) * self.recipe.batch
        return Tallies(self.totals, absgrad=True, blame=views_left < self._BLAMED_VIEWS)

    def penalties(self, cloud: Cloud) -> Penalties:
        """Where views are very few, it clears the haze that only one of them asks for."""
        excess = max(0, self.dropout() - self._UNPENALISED_DROPOUT)
        return Penalties(opacity=self._PENALTY * excess / len(cloud))

    def adapt(
        self, step: int, cloud: Cloud, means_rate: float, make_generator: MakeGenerator
    ) -> None:
        if self._plan is not None:
            self._refine(step, cloud, self._plan)
            self._plan = self.totals = None
        if self._clearance and self._ends_a_tenth(step, until=self._CLEARING_SHARE):
            values = cloud.values
            values.opacities.masked_fill_(self._clearance.holds_haze(values), self._CLEARED_LOGIT)
        if self._ends_a_tenth(step, until=self._GROWTH_SHARE):
            opacities = cloud.values.opacities
            faded = (opacities.sigmoid() / 2).clamp(min=self._FADED_OPACITY).logit()
            torch.minimum(opacities, faded, out=opacities)
            for moment in cloud.moments:
                moment.opacities.zero_()
        if step == self.recipe.steps - 1:  # the dead would only fill the file
            alive = rows_where(self._alive(cloud))
            cloud.rearrange(alive, copied=alive[:0])

    def _ends_a_tenth(self, step: int, *, until: float) -> bool:
        """`until` is a share of the run. A short run has fewer, longer parts than ten."""
        every = max(self.recipe.steps // self._FADINGS, 5 * self._period)
        return 0 < step < until * self.recipe.steps and step % every == 0

    def _alive(self, cloud: Cloud) -> Tensor:
        return cloud.values.opacities >= logit(MIN_OPACITY)

    def _allowance(self, step: int) -> int:
        """How many Gaussians there may be after this step. It rises with the pictures' size."""
        period, first = self._period, self.first_count
        share = math.sqrt(min(1, (step + period) / (self._growth_steps - period)))
        share /= self._coarseness(step) ** self._growth_left(step)
        return first + int((self.max_gaussians - first) * share)

    def _refine(self, step: int, cloud: Cloud, plan: _Plan) -> None:
        """Drops the dead, and splits as many of the candidates as the allowance has room for."""
        if plan.counted:
            plan.counted.synchronize()  # it returns at once: the step has waited for later work
        alive_count, candidate_count = plan.counts.tolist()
        split = plan.ranking[: max(0, min(self._allowance(step) - alive_count, candidate_count))]
        offsets = self._shorten(cloud.values, split)

        # Both halves take their parent's place, so that neighbours in space stay so in memory.
        copies = plan.alive.long().index_fill_(0, split, 2)
        rows = torch.repeat_interleave(copies, output_size=alive_count + len(split))
        cloud.take(rows, fresh=copies[rows] == 2)
        second_halves, means = copies.cumsum(0)[split] - 1, cloud.values.means
        means.index_add_(0, second_halves - 1, offsets)
        means.index_add_(0, second_halves, offsets, alpha=-1)

    def _shorten(self, values: Fields, rows: Tensor) -> Tensor:
        """Gives Gaussians the shape of their halves. Returns how far those lie from the middle."""
        scales = values.scales[rows]
        longest = scales.argmax(1, keepdim=True) == torch.arange(3, device=scales.device)
        offsets = rotated(values.quats[rows], self._SPLIT_OFFSET * scales.exp() * longest)
        scales += math.log(self._SPLIT_SHORT)
        scales += math.log(self._SPLIT_LONG / self._SPLIT_SHORT) * longest.float()
        opacities = (self._SPLIT_OPACITY * values.opacities[rows].sigmoid()).logit()
        values.scales.index_copy_(0, rows, scales)
        values.opacities.index_copy_(0, rows, opacities)
        return offsets
