"""Torch's private names: all are in one module, and the plugins work without each of them."""

import ast
import runpy
import sys

import pytest
import torch

from kernelyard_testing import ROOT, assert_all_near
from kernelyard_testing.private_names import INTERNALS, PRIVATE_NAMES, hidden
from kernelyard_testing.processes import run

# Without one of these, every call goes through the dispatcher, and so passes by `_FunctionBase`.
WATCHERS = "dispatch_stack|function_mode|functorch|tracing|profiler|current_level"
OTHERS = f"^(?!.*({WATCHERS}))"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_uses(tree):
    """Private names that are imported from torch, or looked up on something that is."""
    from_torch = {"torch"}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "torch":
            from_torch |= {alias.asname or alias.name for alias in node.names}
            parts = [*node.module.split("."), *(alias.name for alias in node.names)]
            yield from filter(is_private, parts)
    for node in ast.walk(tree):
        is_path = isinstance(node, ast.Attribute) and is_private(node.attr)
        if is_path and ast.unparse(node).split(".")[0] in from_torch:
            yield ast.unparse(node)


def test_no_other_source_file_uses_one():
    sample = "from torch import nn, _C; torch.cuda._sleep; nn._x; self._own; nn.Module.__init__"
    assert sorted(private_uses(ast.parse(sample))) == ["_C", "nn._x", "torch.cuda._sleep"]
    files = [*ROOT.glob("packages/*/src/**/*.py"), *ROOT.glob("shared/runtime/**/*.py")]
    assert len(files) > 100
    found = {str(file): [*private_uses(ast.parse(file.read_text()))] for file in files}
    assert not {file: uses for file, uses in found.items() if uses}


@pytest.mark.parametrize("path", PRIVATE_NAMES)
def test_each_may_be_missing_alone(path):
    with hidden([path]):
        internals = runpy.run_path(str(INTERNALS))

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, grad: 2 * grad)

    x = torch.tensor([3.0, 4.0], requires_grad=True)
    doubled = internals["direct_apply"](Double)(x)
    assert torch.autograd.grad(doubled.sum(), x)[0].tolist() == [2, 2]

    tensors = [x.detach().clone(), torch.tensor([[1e30]])]
    norms = internals["float64_norms"](tensors)
    assert {norm.dtype for norm in norms} == {torch.float64}
    internals["multiply_each"](tensors, [1 / norm for norm in norms])
    assert_all_near(tensors, [torch.tensor([0.6, 0.8]), torch.ones(1, 1)])

    with torch.device("meta"):  # a mode, which has to see every call
        assert internals["is_torch_watching"]()
    for name in ("current_stream", "enter_device", "leave_device", "allocate", "release"):
        assert callable(internals[name])


def test_an_unknown_compiler_may_always_be_at_work(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch._dynamo", raising=False)
    assert not runpy.run_path(str(INTERNALS))["may_be_compiling"]()
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert runpy.run_path(str(INTERNALS))["may_be_compiling"]()


@pytest.mark.parametrize("missing", [WATCHERS, OTHERS], ids=["watchers", "others"])
def test_the_operators_keep_their_contract_without_them(missing):
    """On a GPU this covers the public stream, device guard and allocator too."""
    quick = "any_layout or first_derivatives or mixed_devices or callers_stream or graph_replays"
    said = run(
        *(sys.executable, "-m", "pytest", "-q", "packages", "-k", quick),
        f"--without-private-names={missing}",
        cwd=ROOT,
    )
    assert " passed" in said
