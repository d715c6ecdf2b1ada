"""gsplat's ways of adding and removing Gaussians while a program's own loop trains them."""

from . import ops
from ._base import Strategy
from ._default import DefaultStrategy
from ._mcmc import MCMCStrategy

__all__ = ["DefaultStrategy", "MCMCStrategy", "Strategy", "ops"]
