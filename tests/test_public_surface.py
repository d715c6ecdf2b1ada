import argparse
import importlib
import inspect
import pydoc
import re

import pytest
from tests.public_surface import PINNED, surface

from kernelyard.splat_raster import compat
from kernelyard_testing.processes import PLUGINS


def test_public_names_signatures_and_flags_are_the_pinned_ones():
    """A release may add lines, or optional arguments. Any other change breaks someone's program."""
    assert list(surface()) == PINNED.read_text().splitlines()


def public_classes():
    modules = [importlib.import_module(f"kernelyard.{plugin}") for plugin in PLUGINS]
    found = [getattr(module, name) for module in modules for name in module.__all__]
    drop_ins = compat.gsplat, compat.diff_gaussian_rasterization
    found += [getattr(module, name) for module in drop_ins for name in module.__all__]
    return list(filter(inspect.isclass, found))


@pytest.mark.parametrize("kind", public_classes(), ids=lambda kind: kind.__name__)
def test_help_explains_each_field(kind):
    """`help()` shows a class's docstring, but not the strings under its fields."""
    fields = getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", ())
    explained = re.findall(r"^ +(\w+): \S", pydoc.getdoc(kind), re.MULTILINE)
    assert pydoc.getdoc(kind)
    assert {name for name in fields if not name.startswith("_")} <= set(explained)


@pytest.mark.parametrize("plugin", ["fastblend", "pointops_rpe", "splat_raster"])
def test_help_explains_each_option(plugin):
    """A default alone, in brackets, explains nothing."""
    parser = importlib.import_module(f"kernelyard.{plugin}.__main__")._parser()
    (subparsers,) = (x for x in parser._actions if isinstance(x, argparse._SubParsersAction))
    actions = [action for each in subparsers.choices.values() for action in each._actions]
    assert not [action.dest for action in actions if re.fullmatch(r"(\(.*\))?", action.help or "")]
