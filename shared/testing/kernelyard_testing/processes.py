"""For the tests that build, install and run the plugins in other processes."""

import os
import shutil
import subprocess
import sys

from . import ROOT

PLUGINS = sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))
SMOKE = ROOT / "tests" / "smoke.py"
# For tests that are about packaging alone. The other flags stay, so that kept objects serve.
QUICK_BUILD = {"KERNELYARD_CUDA": "0"}


def run(*command, fails=False, cwd=None, **env):
    """Returns all that the command printed. A variable given as None is unset."""
    variables = {
        name: str(value) for name, value in {**os.environ, **env}.items() if value is not None
    }
    result = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert bool(result.returncode) == fails, result.stdout
    return result.stdout


def copy_sources(destination):
    """What a clone would hold, so that builds leave nothing in the working tree."""
    litter = shutil.ignore_patterns("build", "dist", "*.egg-info", "*.so", "__pycache__")
    for folder in ("packages", "shared"):
        shutil.copytree(ROOT / folder, destination / folder, symlinks=True, ignore=litter)
    return destination


def path_without_nvcc(folder):
    """A PATH with every program of the present one but nvcc."""
    entries = []
    for number, entry in enumerate(os.get_exec_path()):
        if shutil.which("nvcc", path=entry):
            original, entry = entry, folder / f"bin{number}"
            entry.mkdir()
            for program in os.scandir(original):
                if program.name != "nvcc":
                    (entry / program.name).symlink_to(program.path)
        entries.append(str(entry))
    return os.pathsep.join(entries)


class EmptyEnvironment:
    """A virtual environment that has no torch while packages are built and installed into it."""

    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "bin" / "python"
        run(sys.executable, "-m", "venv", "--without-pip", folder)

    def pip(self, *arguments, **options):
        pip = (sys.executable, "-m", "pip", "--python", self.python)
        return run(*pip, *arguments, PYTHONPATH=None, **options)
