"""Tables of a module's public names and of a command's options."""

import argparse
import importlib
import inspect

from benchmarks.harness import Row, print_table


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def summaries(name: str) -> None:
    """Prints each public class and function, with the first paragraph of its docstring."""
    module = importlib.import_module(name)
    members = ((each, getattr(module, each)) for each in sorted(module.__all__, key=str.lower))
    rows: list[Row] = [
        [f"`{each}`", _cell(inspect.cleandoc(member.__doc__).partition("\n\n")[0])]
        for each, member in members
        if callable(member)
    ]
    print_table([["Name", "Summary"], *rows])
    print()


def _option_row(action: argparse.Action) -> Row:
    """argparse's own layout is not used, because it changes with Python's version."""
    metavar = action.metavar or action.dest.upper()
    value = " ".join(metavar) if isinstance(metavar, tuple) else metavar
    if action.choices and not action.metavar:
        value = "|".join(map(str, action.choices))
    if action.nargs in ("+", "*"):
        value += "..."
    usage = f"{', '.join(action.option_strings)} {'' if action.nargs == 0 else value}"
    return [f"`{_cell(usage)}`", _cell((action.help or "") % vars(action))]


def options(plugin: str) -> None:
    """Prints a section for each subcommand of the plugin's command."""
    parser = importlib.import_module(f"kernelyard.{plugin}.__main__")._parser()
    (subparsers,) = (x for x in parser._actions if isinstance(x, argparse._SubParsersAction))
    everywhere = {flag for action in parser._actions for flag in action.option_strings}
    for entry in subparsers._choices_actions:
        print(f"\n## `{entry.dest}`\n\nUse it to {entry.help}.")
        actions = subparsers.choices[entry.dest]._actions
        own = (action for action in actions if everywhere.isdisjoint(action.option_strings))
        print_table([["Argument", "Meaning"], *map(_option_row, own)])
    print()
