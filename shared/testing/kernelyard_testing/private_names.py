"""Imports the plugins as they would be under a torch that lacks some of its private names."""

import importlib
import importlib.util
import re
from contextlib import contextmanager
from functools import reduce

import pytest
import torch

from . import ROOT
from .processes import PLUGINS

INTERNALS = ROOT / "shared" / "runtime" / "torch_internals.py"
PRIVATE_NAMES = re.findall(r'_private\("([\w.]+)"\)', INTERNALS.read_text())


@contextmanager
def hidden(paths):
    """Takes each `torch.<path>` away for a while. Torch itself needs them back afterwards."""
    with pytest.MonkeyPatch.context() as patch:
        for path in paths:
            *owners, name = path.split(".")
            patch.delattr(reduce(getattr, owners, torch), name, raising=False)
        yield


def import_plugins_without(pattern):
    """Hides the private names that match the regular expression."""
    paths = [path for path in PRIVATE_NAMES if re.search(pattern, path)]
    assert paths, f"no private name matches {pattern!r}"
    with hidden(paths):
        for plugin in PLUGINS:
            if importlib.util.find_spec(f"kernelyard.{plugin}"):
                importlib.import_module(f"kernelyard.{plugin}")
