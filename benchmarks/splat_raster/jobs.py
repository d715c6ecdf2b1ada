"""The suites of whole jobs, by their names."""

import argparse
from functools import partial

from ..harness import Table
from . import recipe, showing
from .loading import loading_table
from .memory import memory_table
from .qualities import qualities_table, untidy_table


def tables(options: argparse.Namespace) -> dict[str, Table]:
    return {
        **{name: partial(recipe.gsplat_table, name) for name in recipe.BESIDE_GSPLAT},
        "recipe": recipe.faster_gs_table,
        "qualities": qualities_table,
        "untidy": untidy_table,
        "memory": memory_table,
        "loading": loading_table,
        "inference": showing.inference_table,
        "viewer": showing.viewer_table,
        "watching": showing.watching_table,
        "sog": showing.sog_table,
    }
