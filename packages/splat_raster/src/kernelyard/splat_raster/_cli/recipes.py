"""The options of `train` that choose its recipe."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path

from .._captures.capture import Capture
from .._scene import Gaussians
from .._training.checkpoint import stored_recipe
from .._training.quality import QUALITIES, Quality
from .._training.recipe import DEFAULTS, STRATEGY_NAMES, Recipe
from .._training.run import recipe_for


def add_recipe_options(parser: ArgumentParser) -> None:
    """All but `--quality` are named as the fields of Recipe, and are None unless they are given."""
    add = parser.add_argument_group("the recipe").add_argument
    add(
        "--quality",
        choices=list(QUALITIES),
        type=str.lower,
        help="how long to train, and with how many Gaussians (normal)",
    )
    add("--steps", type=int, metavar="N", help="to train for (to suit the capture and the quality)")
    add(
        "--max-gaussians",
        type=int,
        metavar="N",
        help="the budget (to suit the capture and the quality)",
    )
    add(
        "--strategy",
        choices=list(STRATEGY_NAMES),
        type=str.lower,
        help=f"how Gaussians are added (budgeted); the others take {DEFAULTS.steps} steps, and mcmc"
        " a million Gaussians",
    )
    add(
        "--sh-degree",
        type=int,
        metavar="N",
        help=f"of the harmonics, 0 to 4 ({DEFAULTS.sh_degree})",
    )
    add("--batch", type=int, metavar="N", help="views a step (one for each process)")
    add("--seed", type=int, help=f"of the random choices ({DEFAULTS.seed})")
    for flag, purpose in [
        ("--exposure", "learn each photograph's exposure and white balance"),
        ("--refine-poses", "learn a small correction of each photograph's pose"),
        ("--antialiased", "train for rendering at other sizes too"),
    ]:
        add(flag, action="store_const", const=True, help=purpose)


def recipe_chooser(
    options: Namespace, *, checkpoint: Path, start: Gaussians | None, processes: int
) -> Callable[[Capture], Recipe]:
    """Checks the options at once, since a capture can take long to read."""
    given = {field.name: getattr(options, field.name, None) for field in fields(Recipe)}
    named = {name: value for name, value in given.items() if value is not None}
    plain = replace(DEFAULTS, batch=processes, antialiased=start is not None and start.antialiased)
    plain = replace(plain, **named)
    is_budgeted = options.strategy in (None, "budgeted")
    if options.quality and not is_budgeted:
        raise ValueError(f"--quality: it needs the budgeted strategy, not {options.strategy}")

    def choose(capture: Capture) -> Recipe:
        if not is_budgeted:
            return plain
        stored = None if options.quality else stored_recipe(checkpoint)
        quality: Quality = options.quality or "normal"
        base = stored or recipe_for(capture, quality, start=start, processes=processes)
        return replace(base, **named)

    return choose
