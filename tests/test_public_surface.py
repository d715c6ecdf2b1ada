from tests.public_surface import PINNED, surface


def test_public_names_signatures_and_flags_are_the_pinned_ones():
    """A release may add lines, or optional arguments. Any other change breaks someone's program."""
    assert list(surface()) == PINNED.read_text().splitlines()
