"""One small valid call of everything that is public, for tests that go over the whole surface.

Each plugin's module here has `arguments(name, folder)`, which gives valid values by parameter name
for the entry `name`. A method's `self` is listed under the name of its class. Parameters that are
not listed keep their defaults.
"""

import functools
import importlib
import inspect
import pkgutil
from importlib.util import find_spec
from typing import NamedTuple

import torch
from tests.public_surface import PINNED

_LEFT_OUT = (
    "install",  # it changes what the process imports
    "resnet18",  # these two are slow to make, and hand their arguments on as resnet20 does
    "resnet50",
)
_LIDAR = ("Model.load", "Model.save", "Scores.as_dict", "check", "evaluate", "label", "train")
_NEEDS = {
    "fastblend.compat.interpolate_video": ["av"],
    "fastblend.compat.smooth_video": ["av"],
    **{f"pointops_rpe.lidar.{name}": ["laspy", "pyproj"] for name in _LIDAR},
    "splat_raster.load_capture": ["pycolmap"],
}
_UNPINNED = [
    "fastblend.compat.extensions.FastBlendSmoother.__call__()",
    "fastblend.compat.processors.FastBlendSmoother.__call__()",
]


class Call(NamedTuple):
    function: object
    arguments: dict

    def run(self, **changes):
        arguments = self.arguments | changes
        # torch wraps an optimizer's `step`, and the wrapper takes `self` only by position.
        owner = [arguments.pop("self")] if "self" in arguments else []
        result = self.function(*owner, **arguments)
        return list(result) if inspect.isgenerator(result) else result


@functools.cache
def resolve(name):
    return pkgutil.resolve_name(f"kernelyard.{name}")


def entries(plugin):
    """The names of its public functions, classes and methods. An alias is listed only once."""
    lines = [*PINNED.read_text().splitlines(), *_UNPINNED]
    names = [line.partition("(")[0] for line in lines if line.startswith(plugin) and "(" in line]
    found = {}
    for name in sorted(names, key=lambda name: name.count(".")):
        if name.endswith(_LEFT_OUT) or not all(map(find_spec, _NEEDS.get(name, ()))):
            continue
        entry, owner = resolve(name), resolve(name.rpartition(".")[0])
        is_record = inspect.isclass(entry) and issubclass(entry, tuple)  # it holds anything
        if not is_record:
            found.setdefault((entry, owner if inspect.isclass(owner) else None), name)
    return sorted(found.values())


def valid_call(name, folder):
    """The same call each time, on float32 tensors of the CPU. Its files are in `folder`."""
    plugin, _, inside = name.partition(".")
    torch.default_generator.manual_seed(0)
    known = importlib.import_module(f"{__name__}.{plugin}").arguments(inside, folder)
    function = resolve(name)
    arguments = {}
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "self":
            arguments["self"] = known[inside.split(".")[-2]]()
        elif parameter.name in known:
            arguments[parameter.name] = known[parameter.name]
        elif parameter.default is not parameter.empty:
            arguments[parameter.name] = parameter.default
    return Call(function, arguments)
