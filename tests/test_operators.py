"""How the runtime registers an operator, on operators made for the test."""

import itertools

import pytest
import torch

from kernelyard.addernet._runtime import Operators

NUMBERS = itertools.count()


@pytest.fixture
def operators():
    return Operators(f"sample_operators_{next(NUMBERS)}")


@pytest.mark.parametrize(
    "kernel",
    [
        lambda *arguments: None,
        lambda x, scale: None,
        lambda scale, x, shift=0.0: None,
        lambda x, scale, shift: None,
    ],
    ids=["unnamed", "too few", "out of order", "no default"],
)
def test_a_kernel_must_have_the_schemas_parameters(operators, kernel):
    with pytest.raises(TypeError, match=r"kernel: expected the parameters of affine\("):
        operators.define(
            "affine(Tensor x, float scale, float shift=0.0) -> Tensor",
            kernel=kernel,
            fake=lambda x, **_: torch.empty_like(x),
        )


def test_an_operator_can_gain_an_argument_with_a_default(operators):
    """The dispatcher leaves such an argument out, and older callers never knew of it."""

    def setup(ctx, inputs, output):
        _x, ctx.scale, ctx.copies = inputs

    repeat = operators.define(
        "repeat(Tensor x, float scale, int copies=2) -> Tensor",
        kernel=lambda x, scale, copies=2: scale * x.repeat(copies),
        fake=lambda x, copies, **_: x.new_empty(copies * len(x)),
        setup=setup,
        backward=lambda ctx, grad: (ctx.scale * grad.view(ctx.copies, -1).sum(0), None, None),
    )
    dispatched = getattr(torch.ops, operators._namespace).repeat
    x = torch.ones(1, requires_grad=True)
    for call in (repeat, dispatched):
        assert call(x, 3.0).tolist() == call(x, scale=3.0, copies=2).tolist() == [3, 3]
        assert torch.autograd.grad(call(x, 3.0, 4).sum(), x)[0].tolist() == [12]
        assert torch.autograd.grad(call(x, 3.0).sum(), x)[0].tolist() == [6]
        assert call(x.to("meta"), 3.0).shape == (2,)


@pytest.mark.filterwarnings("error")
def test_the_compiler_stays_out_of_a_kernel_at_which_it_breaks_its_graph(operators):
    traced = []

    def positives(x):
        traced.append(torch.compiler.is_dynamo_compiling())
        return x.new_empty(len(x)).copy_(x)[x > 0]

    operator = operators.define(
        "positives(Tensor x) -> Tensor",
        kernel=positives,
        fake=lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()),
        dynamic_size=True,
    )
    compiled = torch.compile(lambda x: 2 * operator(x - 1), backend="eager")
    for _ in range(2):
        assert compiled(torch.tensor([0.0, 4.0])).tolist() == [6]
    assert traced == [False, False]
