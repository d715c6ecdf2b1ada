"""Files and programs from earlier releases still load, resume and run. See README.md."""

import dataclasses
import importlib
import shutil
from pathlib import Path

import pytest
import torch

from kernelyard_testing import assert_near

FOLDERS = [path.parent for path in sorted(Path(__file__).parent.glob("*/*/results.pt"))]
TOLERANCE = 1e-4  # unless a program's TOLERANCES names the function


def program_for(folder):
    return importlib.import_module(f"tests.released.programs.{folder.name}")


def recorded_in(folder):
    return torch.load(folder / "results.pt", weights_only=True)


def name_of(parameter):
    return f"{parameter.parent.name}-{parameter.name}" if isinstance(parameter, Path) else None


def assert_matches(actual, recorded, tolerance):
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            try:
                assert_matches(actual[name], value, tolerance)
            except AssertionError as error:
                raise AssertionError(f"{name}: {error}") from None
    elif isinstance(recorded, list):
        assert len(actual) == len(recorded)
        assert_matches(actual, dict(enumerate(recorded)), tolerance)
    elif isinstance(recorded, torch.Tensor):
        assert actual.dtype == recorded.dtype
        if recorded.dtype in (torch.int32, torch.int64):
            assert torch.equal(actual.cpu(), recorded)
        else:
            assert_near(actual, recorded, tolerance)
    else:
        assert actual == recorded


@pytest.mark.parametrize(
    ("folder", "use"), [(f, use) for f in FOLDERS for use in recorded_in(f)], ids=name_of
)
def test_results_are_the_recorded_ones(folder, use, device, tmp_path):
    if use in ("use_poses", "use_resuming_command"):
        pytest.importorskip("pycolmap")
    program = program_for(folder)
    copy = shutil.copytree(folder, tmp_path / "files")  # so that no failure can rewrite them
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN would round to TF32
        results = getattr(program, use)(copy, device)
    assert_matches(results, recorded_in(folder)[use], program.TOLERANCES.get(use, TOLERANCE))


@pytest.mark.skipif(not hasattr(torch.serialization, "safe_globals"), reason="needs torch 2.5")
@pytest.mark.parametrize("folder", [f for f in FOLDERS if (f / "values.pt").exists()], ids=name_of)
def test_values_load_with_an_allow_list(folder):
    """An allow-list goes by a class's `__module__`, so a name left at an old path won't do."""
    classes = program_for(folder).VALUE_CLASSES
    with torch.serialization.safe_globals(classes):
        values = torch.load(folder / "values.pt", weights_only=True)
    for name, value in values.items():
        assert type(value) in classes
        assert type(value).__name__ == name


@pytest.mark.skipif(torch.__version__ < "2.6", reason="torch.load has no allow-list by default")
@pytest.mark.parametrize("folder", [f for f in FOLDERS if (f / "values.pt").exists()], ids=name_of)
def test_values_load_with_plain_torch_load(folder):
    classes = program_for(folder).VALUE_CLASSES
    with torch.serialization.safe_globals(classes):
        pass  # its end takes these classes off the allow-list, and must leave our entries
    assert {type(value) for value in torch.load(folder / "values.pt").values()} == set(classes)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="torch.load has no allow-list by default")
@pytest.mark.parametrize("folder", FOLDERS, ids=name_of)
def test_only_values_are_on_the_allow_list(folder):
    """Layers, matchers and trainers have behaviour, which a file must not get to steer."""
    program_for(folder)
    refused = torch.serialization.get_unsafe_globals_in_checkpoint(folder / "objects.pt")
    assert [name for name in refused if name.startswith("kernelyard.")]
    assert not [name for name in refused if name.endswith(("._Layout", "._Stage"))]
    for entry in torch.serialization.get_safe_globals():
        if isinstance(entry, tuple) and entry[1].startswith("kernelyard."):
            assert issubclass(entry[0], tuple) or dataclasses.is_dataclass(entry[0])
