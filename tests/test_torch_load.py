"""Plain `torch.load` opens the plugins' values. tests/released has those of earlier releases."""

import dataclasses
import inspect

import pytest
import torch
from tests.calls import entries, resolve, valid_call
from tests.public_surface import PINNED

from kernelyard_testing.processes import PLUGINS

pytestmark = pytest.mark.skipif(torch.__version__ < "2.6", reason="needs torch's allow-list")


def test_every_public_value_class_is_on_the_allow_list():
    lines = [line for line in PINNED.read_text().splitlines() if line.startswith(tuple(PLUGINS))]
    classes = filter(inspect.isclass, [resolve(line.partition("(")[0]) for line in lines])
    values = {cls for cls in classes if issubclass(cls, tuple) or dataclasses.is_dataclass(cls)}
    allowed = {x[0] for x in torch.serialization.get_safe_globals() if isinstance(x, tuple)}
    assert values
    assert values <= allowed


@pytest.mark.parametrize(
    "entry",
    [
        "pointops_rpe.StratifiedTransformer.prepare",
        "pointops_rpe.PointTransformerV3.prepare",
        "splat_raster.load_capture",
    ],
)
def test_nested_results_hold_nothing_that_is_refused(entry, tmp_path):
    if entry not in entries(entry.partition(".")[0]):
        pytest.skip("needs the plugin's extra")
    result = valid_call(entry, tmp_path).run()
    torch.save(result, tmp_path / "result.pt")
    assert repr(torch.load(tmp_path / "result.pt")) == repr(result)
