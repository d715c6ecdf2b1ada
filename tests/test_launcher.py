"""`python -m kernelyard.PLUGIN.compat`. One test starts processes, and the others run it here."""

import json
import os
import runpy
import sys
from importlib import import_module

import pytest

from kernelyard_testing.processes import run

# For each plugin, an import that a program makes, and where the drop-in is within `compat`.
IMPORTS = {
    "addernet": ("adder", "adder2d", "adder"),
    "fastblend": ("diffsynth.processors.FastBlend", "FastBlendSmoother", "processors"),
    "pointops_rpe": ("pointops2.pointops", "knnquery", "pointops"),
    "splat_raster": ("gsplat.rendering", "rasterization", "gsplat"),
}


@pytest.fixture
def launch(monkeypatch, tmp_path):
    """Runs a launcher in `tmp_path`, and undoes what it changes in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setenv("KERNELYARD_DROP_INS", "{}")
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))

    def start(plugin, *arguments):
        monkeypatch.setattr(sys, "argv", ["launcher", *arguments])
        runpy.run_module(f"kernelyard.{plugin}.compat", run_name="__main__")

    before = set(sys.modules)
    yield start
    requests = json.loads(os.environ["KERNELYARD_DROP_INS"]).values()
    replaced = {name for request in requests for name in request["replaces"]}
    for name in set(sys.modules) - before:
        if name.partition(".")[0] in {*replaced, "beside", "tool"}:
            del sys.modules[name]


@pytest.mark.parametrize("plugin", IMPORTS)
def test_a_script_gets_the_drop_ins_its_arguments_and_its_folder(plugin, launch, tmp_path):
    module, name, ours = IMPORTS[plugin]
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "beside.py").write_text(f"from {module} import {name} as found")
    (tmp_path / "project" / "train.py").write_text(
        "import sys, beside\nif __name__ == '__main__': sys.exit([beside.found, *sys.argv[1:]])"
    )
    arguments = ["-m", "out", "--help", "--", "--gsplat-version"]
    with pytest.raises(SystemExit) as end:
        launch(plugin, "project/train.py", *arguments)
    expected = getattr(import_module(f"kernelyard.{plugin}.compat.{ours}"), name)
    assert end.value.code == [expected, *arguments]
    (request,) = json.loads(os.environ["KERNELYARD_DROP_INS"]).values()
    assert module.partition(".")[0] in request["replaces"]


@pytest.mark.parametrize("program", [["-m", "tool"], ["a-command"]])
def test_a_module_or_a_command_with_an_option(program, launch, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for file in (tmp_path / "tool.py", tmp_path / "bin" / "a-command"):
        file.write_text("import sys, gsplat; sys.exit([gsplat.__version__, *sys.argv[1:]])")
        file.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(SystemExit) as end:
        launch("splat_raster", "--gsplat-version", "1.4", *program, "-x")
    assert end.value.code == ["1.4.0", "-x"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "expected a program"),
        (["absent.py"], "absent.py: there is no such file"),
        ([sys.executable, "train.py"], "is not a Python script"),
        (["."], "is a folder with no __main__.py"),
        (["-m", ".main"], ".main: there is no such module"),
        (["-m", "absent.main"], "absent.main: there is no such module"),
    ],
)
def test_a_bad_command_line(arguments, message, launch, capsys):
    with pytest.raises(SystemExit, match="2"):
        launch("addernet", *arguments)
    assert message in capsys.readouterr().err


def test_an_installed_diffsynth_keeps_the_rest(launch, tmp_path):
    folder = tmp_path / "diffsynth" / "extensions" / "FastBlend"
    folder.mkdir(parents=True)
    (tmp_path / "diffsynth" / "__init__.py").write_text("pipeline = 'theirs'")
    (folder / "__init__.py").write_text("import a_missing_cupy")
    (folder / "data.py").write_text("VideoData = 'theirs'")
    (tmp_path / "main.py").write_text("")
    launch("fastblend", "main.py")
    from diffsynth import pipeline
    from diffsynth.extensions.FastBlend.data import VideoData
    from diffsynth.extensions.FastBlend.runners.fast import FastModeRunner

    assert pipeline == VideoData == "theirs"
    assert FastModeRunner is import_module("kernelyard.fastblend.compat").FastModeRunner


CHILD = """
import os, sys
assert "torch" not in sys.modules
assert os.environ["CUSTOMISED_IN"] == str(os.getpid())
from gsplat.rendering import rasterization
import adder, gsplat
print(rasterization.__module__, gsplat.__version__, adder.adder2d.__module__)
"""


def test_new_processes_get_the_drop_ins_of_two_launchers(launch, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "import os; os.environ['CUSTOMISED_IN'] = str(os.getpid())"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    (tmp_path / "main.py").write_text("")
    second = "kernelyard.splat_raster.compat", "--gsplat-version=1.4"
    launch("addernet", "-m", *second, "main.py")
    assert run(sys.executable, "-c", CHILD).split() == [
        "kernelyard.splat_raster.compat.gsplat._before_1_5",
        "1.4.0",
        "kernelyard.addernet.compat.adder",
    ]
