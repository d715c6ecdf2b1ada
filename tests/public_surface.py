"""Lists what is public. After an addition, run `python -m tests.public_surface` to pin it."""

import argparse
import enum
import importlib
import inspect
import pkgutil
from pathlib import Path

import torch

from kernelyard_testing.processes import PLUGINS

PINNED = Path(__file__).with_suffix(".txt")


def signature(function):
    """Without annotations, whose spelling depends on the versions of Python and torch."""
    given = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in given.parameters.values()]
    return str(given.replace(parameters=plain, return_annotation=given.empty))


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("kernelyard.")


def described(name, value):
    if not callable(value) or not is_ours(value):
        yield name
        return
    if isinstance(value, enum.EnumMeta):
        yield from (f"{name}.{member}" for member in value.__members__)
        return
    made_privately = signature(value).startswith("(_")
    yield name if made_privately else name + signature(value)
    owners = filter(is_ours, value.__mro__) if inspect.isclass(value) else ()
    for member in sorted({n for owner in owners for n in vars(owner) if not n.startswith("_")}):
        found = getattr(value, member)
        if inspect.isroutine(found) and is_ours(found):
            yield f"{name}.{member}{signature(found)}"
        elif isinstance(found, property):
            yield f"{name}.{member}"


def names_in(module):
    own = (n for n, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__)
    names = getattr(module, "__all__", None) or [n for n in own if not n.startswith("_")]
    inner = pkgutil.iter_modules(getattr(module, "__path__", []))
    for child in (each.name for each in inner if not each.name.startswith("_")):
        importlib.import_module(f"{module.__name__}.{child}")
        names = {*names, child}
    for name in sorted(names):
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from names_in(value)
        else:
            yield from described(f"{module.__name__.removeprefix('kernelyard.')}.{name}", value)


def arguments_of(parser):
    for action in parser._actions[1:]:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from arguments_of(command)
        else:
            name = " ".join(action.option_strings) or action.dest
            choices = f" of {action.choices}" if action.choices else ""
            default = "" if action.default in (None, argparse.SUPPRESS) else f" = {action.default}"
            yield f"{parser.prog} {name}{default}{choices}"


def operators():
    """The private ones too: users' compile caches and exported programs call them by name."""
    for schema in torch._C._jit_get_all_schemas():
        if schema.name.startswith("kernelyard_"):
            yield f"{schema.name}({', '.join(argument.name for argument in schema.arguments)})"


def surface():
    for package in (importlib.import_module(f"kernelyard.{plugin}") for plugin in PLUGINS):
        yield from names_in(package)
        if Path(package.__file__).with_name("__main__.py").exists():
            yield from arguments_of(
                importlib.import_module(".__main__", package.__name__)._parser()
            )
    yield from sorted(operators())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
