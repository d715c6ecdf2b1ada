"""The options that say how a capture's pictures are read."""

from argparse import Action, ArgumentParser, Namespace

from .._captures.reading import CHOICES, DEFAULT_HOLDOUT, Reading

_NAMED_COLOURS = {"black": "0,0,0", "white": "1,1,1"}
_HELP_OF_CHOICES = {
    "masks": "'use' leaves out the pixels where a mask is black",
    "transparency": "'flatten' lays pictures over the background, and forgets their alpha",
    "fisheye": "'crop' cuts a pinhole's picture out of a fisheye's",
    "split_lists": "whether lists such as test_filenames decide the split",
}


def colour(text: str) -> tuple[float, ...]:
    """Parses `--background`. argparse shows this function's name if it fails."""
    return tuple(float(part) for part in _NAMED_COLOURS.get(text.lower(), text).split(","))


def point(text: str) -> tuple[float, ...]:
    """Parses `--origin`. argparse shows this function's name if it fails."""
    return tuple(map(float, text.split(",")))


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
    add(
        "--origin",
        action=Given,
        type=point,
        metavar="X,Y,Z",
        help="that the scene is measured from (0,0,0, unless float32 needs a nearer one)",
    )
    for name, words in CHOICES.items():
        flag, text = f"--{name.replace('_', '-')}", f"{_HELP_OF_CHOICES[name]} (%(default)s)"
        add(flag, action=Given, choices=words, type=str.lower, default=words[0], help=text)


def reading_from(options: Namespace) -> Reading:
    return Reading.checked(**{name: getattr(options, name) for name in Reading._fields})
