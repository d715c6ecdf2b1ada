"""Markov chain Monte Carlo (Kheradmand et al., 2024), with gsplat's settings and schedule."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...._runtime import as_int, as_number
from . import ops
from ._base import Strategy, is_due, require_numbers
from ._rows import SHAPE_NAMES, Optimizers, Params, State, require_entries

_MAX_COPIES = 51
_GROWTH = 1.05  # of the number of Gaussians, at each refinement


@dataclass
class MCMCStrategy(Strategy):
    """Faint Gaussians wander at random, and dead ones are moved onto the living.

    Args:
        cap_max: the number of Gaussians at which growth stops.
        noise_lr: the size of the random walk, in learning rates of the means.
        refine_start_iter: refinement starts after this step.
        refine_stop_iter: only the random walk goes on from this step.
        refine_every: the steps between refinements.
        min_opacity: a Gaussian that is no more opaque than this is dead.
        verbose: whether to print each refinement.
    """

    cap_max: int = 1_000_000
    noise_lr: float = 5e5
    refine_start_iter: int = 500
    refine_stop_iter: int = 25_000
    refine_every: int = 100
    min_opacity: float = 0.005
    verbose: bool = False

    def __post_init__(self) -> None:
        require_numbers(self, MCMCStrategy)

    def initialize_state(self) -> State:
        """`binoms` holds Pascal's triangle, which programs hand on to `ops`."""
        triangle = [[math.comb(n, k) for k in range(_MAX_COPIES)] for n in range(_MAX_COPIES)]
        return {"binoms": torch.tensor(triangle, dtype=torch.float32, device="cpu")}

    def check_sanity(self, params: Params, optimizers: Optimizers) -> None:
        require_entries("params", params, *SHAPE_NAMES)
        super().check_sanity(params, optimizers)

    def step_post_backward(
        self,
        params: Params,
        optimizers: Optimizers,
        state: State,
        step: int,
        info: dict[str, Any],
        lr: float,
    ) -> None:
        """Refines if that is due, and takes a step of the walk. `lr` is that of the means."""
        require_entries("params", params, *SHAPE_NAMES)
        require_entries("state", state, "binoms")
        noise = as_number("lr", lr) * self.noise_lr
        in_time = self.refine_start_iter < as_int("step", step) < self.refine_stop_iter
        if in_time and is_due(step, "refine_every", self.refine_every):
            moved = self._relocate_gs(params, optimizers, state["binoms"])
            added = self._add_new_gs(params, optimizers, state["binoms"])
            if self.verbose:
                print(
                    f"Step {step}: moved {moved} and added {added}, which makes"
                    f" {len(params['means'])} Gaussians."
                )
        ops.inject_noise_to_position(params, optimizers, {}, scaler=noise)

    # Programs' subclasses override these methods, so they have upstream's names.

    @torch.no_grad()
    def _relocate_gs(self, params: Params, optimizers: Optimizers, binoms: Tensor) -> int:
        dead = params["opacities"].flatten().sigmoid() <= self.min_opacity
        if moved := int(dead.sum()):
            ops.relocate(params, optimizers, {}, dead, binoms, self.min_opacity)
        return moved

    @torch.no_grad()
    def _add_new_gs(self, params: Params, optimizers: Optimizers, binoms: Tensor) -> int:
        count = len(params["means"])
        if added := max(0, int(min(self.cap_max, _GROWTH * count)) - count):
            ops.sample_add(params, optimizers, {}, added, binoms, self.min_opacity)
        return added
