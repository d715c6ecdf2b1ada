"""Adaptive density control (Kerbl et al., 2023), with gsplat's settings and schedule."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from ...._runtime import as_int, as_number, require_choice
from . import ops
from ._base import Strategy, is_due, require_numbers
from ._rows import SHAPE_NAMES, Optimizers, Params, State, require_entries, tensors_in
from ._sums import update_state


def _sizes(params: Params) -> Tensor:
    return params["scales"].amax(-1).exp()


@dataclass
class DefaultStrategy(Strategy):
    """Clones or splits the Gaussians whose gradient on the screen is large, and prunes the faint.

    Args:
        prune_opa: a fainter Gaussian is pruned. A reset leaves at most twice this opacity.
        grow_grad2d: a Gaussian grows if its mean gradient on the screen is larger.
        grow_scale3d: up to this size, in scene scales, it is cloned. Above it, it is split.
        grow_scale2d: one with a larger radius, in image sides, is split whatever its gradient.
        prune_scale3d: a larger Gaussian, in scene scales, is pruned after the first reset.
        prune_scale2d: likewise for the radius, in image sides.
        refine_scale2d_stop_iter: the two rules about radii apply before this step.
        refine_start_iter: refinement starts after this step.
        refine_stop_iter: nothing changes from this step on.
        reset_every: the steps between resets of the opacities.
        refine_every: the steps between refinements.
        pause_refine_after_reset: the steps without refinement that follow a reset.
        absgrad: whether to go by `means2d.absgrad`, which `rasterization` must be asked for.
        revised_opacity: whether the halves of a split Gaussian become fainter.
        verbose: whether to print each refinement.
        key_for_gradient: the entry of `info` whose gradient counts.
    """

    prune_opa: float = 0.005
    grow_grad2d: float = 0.0002
    grow_scale3d: float = 0.01
    grow_scale2d: float = 0.05
    prune_scale3d: float = 0.1
    prune_scale2d: float = 0.15
    refine_scale2d_stop_iter: int = 0
    refine_start_iter: int = 500
    refine_stop_iter: int = 15_000
    reset_every: int = 3000
    refine_every: int = 100
    pause_refine_after_reset: int = 0
    absgrad: bool = False
    revised_opacity: bool = False
    verbose: bool = False
    key_for_gradient: Literal["means2d", "gradient_2dgs"] = "means2d"

    _RESETS_AT_STEP_0 = False

    def __post_init__(self) -> None:
        require_numbers(self, DefaultStrategy)
        require_choice("key_for_gradient", self.key_for_gradient, "means2d", "gradient_2dgs")

    def initialize_state(self, scene_scale: float = 1.0) -> State:
        """The sums are made at the first step, when their device is known."""
        sums = ["grad2d", "count"] + (["radii"] if self.refine_scale2d_stop_iter > 0 else [])
        return dict.fromkeys(sums) | {"scene_scale": as_number("scene_scale", scene_scale)}

    def check_sanity(self, params: Params, optimizers: Optimizers) -> None:
        require_entries("params", params, *SHAPE_NAMES)
        super().check_sanity(params, optimizers)

    def step_pre_backward(
        self, params: Params, optimizers: Optimizers, state: State, step: int, info: dict[str, Any]
    ) -> None:
        """`info` is the `meta` of the step's `rasterization`."""
        require_entries("info", info, self.key_for_gradient)
        info[self.key_for_gradient].retain_grad()

    def step_post_backward(
        self,
        params: Params,
        optimizers: Optimizers,
        state: State,
        step: int,
        info: dict[str, Any],
        packed: bool = False,
    ) -> None:
        """Adds the step's views to `state`, and refines or resets if that is due."""
        if as_int("step", step) >= self.refine_stop_iter:
            return
        self._update_state(params, state, info, packed=packed)
        resets = is_due(step, "reset_every", self.reset_every)
        rested = step % self.reset_every >= self.pause_refine_after_reset
        if (
            step > self.refine_start_iter
            and rested
            and is_due(step, "refine_every", self.refine_every)
        ):
            cloned, halved = self._grow_gs(params, optimizers, state, step)
            pruned = self._prune_gs(params, optimizers, state, step)
            for key in ("grad2d", "count", "radii"):
                if key in tensors_in(state):
                    state[key].zero_()
            if self.verbose:
                print(
                    f"Step {step}: cloned {cloned}, split {halved} and pruned {pruned}, which"
                    f" leaves {len(params['means'])} Gaussians."
                )
        if resets and (step > 0 or self._RESETS_AT_STEP_0):
            ops.reset_opa(params, optimizers, state, value=min(2 * self.prune_opa, 1))

    # Programs' subclasses override the next three methods, so they have upstream's names.

    _update_state = update_state

    @torch.no_grad()
    def _grow_gs(
        self, params: Params, optimizers: Optimizers, state: State, step: int
    ) -> tuple[int, int]:
        """Returns how many were cloned, and how many split."""
        needy = state["grad2d"] / state["count"].clamp(min=1) > self.grow_grad2d
        small = _sizes(params) <= self.grow_scale3d * state["scene_scale"]
        to_clone, to_split = needy & small, needy & ~small
        if step < self.refine_scale2d_stop_iter:
            to_split |= state["radii"] > self.grow_scale2d
        cloned, halved = int(to_clone.sum()), int(to_split.sum())
        if cloned:
            ops.duplicate(params, optimizers, state, to_clone)
        if halved:
            with_clones = torch.nn.functional.pad(to_split, (0, cloned))
            ops.split(params, optimizers, state, with_clones, self.revised_opacity)
        return cloned, halved

    @torch.no_grad()
    def _prune_gs(self, params: Params, optimizers: Optimizers, state: State, step: int) -> int:
        """Returns how many were pruned."""
        doomed = params["opacities"].flatten().sigmoid() < self.prune_opa
        if step > self.reset_every:
            doomed |= _sizes(params) > self.prune_scale3d * state["scene_scale"]
            if step < self.refine_scale2d_stop_iter:
                doomed |= state["radii"] > self.prune_scale2d
        if pruned := int(doomed.sum()):
            ops.remove(params, optimizers, state, doomed)
        return pruned
