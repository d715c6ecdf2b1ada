"""`python -m kernelyard.PLUGIN.compat PROGRAM`: runs a program, unedited, on the drop-ins."""

import argparse
import importlib
import importlib.util
import json
import os
import runpy
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_STARTUP = Path(__file__).with_name("startup")
_ENOUGH_BYTES = 512  # of a file, to tell what runs it
_REQUESTS = "KERNELYARD_DROP_INS"  # read by startup/sitecustomize.py


def _parser(compat: str, choices: Mapping[str, Sequence[str]]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"python -m {compat}",
        description="Runs a Python program, and those that it starts, on this plugin's drop-ins.",
        allow_abbrev=False,
    )
    for name, values in choices.items():
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, choices=values, help=f"the {name} of install()")
    parser.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module")
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="PROGRAM ...",
        help="a script, or a Python command on PATH, and its arguments",
    )
    return parser


def _pass_on(compat: str, replaces: Sequence[str], options: Mapping[str, Any]) -> None:
    """Makes the processes that start from here on install the same drop-ins."""
    requests = json.loads(os.environ.get(_REQUESTS, "{}"))  # one launcher may run another
    requests[compat] = {"replaces": replaces, "options": options}
    os.environ[_REQUESTS] = json.dumps(requests)
    folders = [str(_STARTUP), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def _find_script(program: str, parser: argparse.ArgumentParser) -> Path:
    # A command on PATH goes before a folder of its name, as in a shell.
    script = Path(program if Path(program).is_file() else shutil.which(program) or program)
    if not script.exists():
        parser.error(f"{program}: there is no such file, and no such command on PATH")
    if script.is_dir() and not (script / "__main__.py").is_file():
        parser.error(f"{program} is a folder with no __main__.py")
    if script.is_file():
        with script.open("rb") as file:
            first_line = file.readline(_ENOUGH_BYTES)
            start = first_line + file.read(_ENOUGH_BYTES)
        # Where the path of Python is long, pip's commands start with /bin/sh and are Python still.
        is_python = b"python" in first_line or b"'''exec'" in start
        is_for_a_shell = script.suffix == ".sh" or (first_line[:2] == b"#!" and not is_python)
        if script.suffix != ".py" and (is_for_a_shell or start.startswith(b"\x7fELF")):
            parser.error(f"{program} is not a Python script: give the script that it would run")
    return script.absolute()


def _is_module(name: str) -> bool:
    parts = name.split(".")
    try:
        return all(parts) and importlib.util.find_spec(name) is not None
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return False
        raise  # a parent package needs something that is not installed


def _look_for_imports_beside(script: Path) -> None:
    """`python -m` put the working folder first on the path, where a script expects its own."""
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):  # that flag came with Python 3.11
        sys.path[0] = str(script if script.is_dir() else script.resolve().parent)


def launch(
    compat: str, *, replaces: Sequence[str], choices: Mapping[str, Sequence[str]] | None = None
) -> None:
    """Reads the command line, installs the drop-ins, and runs the program as `__main__`.

    Args:
        compat: the name of the module that has `install`.
        replaces: the top-level modules that `install` replaces or changes.
        choices: the keyword arguments of `install` that become options, with their values.
    """
    parser = _parser(compat, choices or {})
    options = vars(parser.parse_args())
    is_module, command = options.pop("is_module"), options.pop("command")
    if command[:1] == ["--"]:
        del command[0]
    if not command:
        parser.error("expected a program to run")
    program = command[0]
    script = None if is_module else _find_script(program, parser)
    if script:
        _look_for_imports_beside(script)

    try:
        importlib.import_module(compat).install(**options)
    except ImportError as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")
    _pass_on(compat, replaces, options)
    sys.argv = command
    if is_module and not _is_module(program):  # finding it runs its parents, so this comes last
        parser.error(f"{program}: there is no such module")
    if script:
        runpy.run_path(str(script), run_name="__main__")
    else:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
