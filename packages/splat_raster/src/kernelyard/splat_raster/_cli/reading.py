"""The options that say how a capture's pictures are read."""

from argparse import Action, ArgumentParser, Namespace

from .._captures.load import DEFAULT_HOLDOUT, Reading

_NAMED_COLOURS = {"black": "0,0,0", "white": "1,1,1"}


def colour(text: str) -> tuple[float, ...]:
    """Parses `--background`. argparse shows this function's name if it fails."""
    return tuple(float(part) for part in _NAMED_COLOURS.get(text.lower(), text).split(","))


class Given(Action):
    """Stores the value, and adds the option to `given`: what is asked for outranks a record."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: object, flag: str | None = None
    ) -> None:
        setattr(options, self.dest, value)
        options.given |= {self.dest}


def add_reading_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.set_defaults(given=frozenset())
    add(
        "--downscale",
        action=Given,
        type=float,
        metavar="N",
        help="of the photographs (to 1600 pixels)",
    )
    add(
        "--holdout",
        action=Given,
        type=int,
        default=DEFAULT_HOLDOUT,
        metavar="N",
        help="every Nth is a test; 0 for none (%(default)s)",
    )
    add(
        "--background",
        action=Given,
        type=colour,
        default=(0, 0, 0),
        help="black, white, or R,G,B in 0..1",
    )


def reading_from(options: Namespace) -> Reading:
    return Reading.checked(options.downscale, options.holdout, options.background)
