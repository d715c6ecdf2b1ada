"""The behaviour that every operator owes PyTorch. Each plugin subclasses `OperatorContract`."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import assert_all_near, needs_gpu, with_gradients

# Two runs on one input differ only by the order of atomic sums.
SAME = 2e-5


@dataclass
class Case:
    function: Callable  # of the tensors alone; its results' shapes do not depend on their values
    make: Callable  # from a size, 1 or more, to CPU tensors by argument name
    differentiable: bool = True
    follows_autocast: bool = False  # on a GPU, where it then multiplies in half precision

    def tensors(self, device="cpu", size=1):
        return [x.to(device) for x in self.make(size).values()]

    def run(self, tensors, function=None):
        return with_gradients(function or self.function, tensors)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace.startswith("kernelyard"):
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


def every_other(x):
    return torch.stack([x, x], -1)[..., 0]


def axes_reversed(x):
    axes = list(reversed(range(x.dim())))
    return x.permute(axes).contiguous().permute(axes)


def off_alignment(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


def lazily_negated(x):
    return torch._neg_view(-x) if x.is_floating_point() else x


def as_list(outputs):
    return [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)


def as_arrays(outputs):
    return [y.detach().numpy() for y in as_list(outputs)]


@contextmanager
def torch_defaults(dtype, device):
    earlier = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with torch.device(device):
            yield
    finally:
        torch.set_default_dtype(earlier)


def exported(function, tensors):
    class Module(torch.nn.Module):
        def forward(self, *tensors):
            return tuple(as_list(function(*tensors)))

    return torch.export.export(Module(), tuple(tensors), strict=False)


def outside_cuda_graphs(program):
    """The operators of an exported program that `torch.compile` would leave out of a CUDA graph.

    They are those with the tag, and those with a result whose size depends on values.
    """
    tag = getattr(torch.Tag, "cudagraph_unsafe", None)
    return [
        node.target.name().partition("::")[2]
        for node in program.graph.nodes
        if getattr(node.target, "namespace", "").startswith("kernelyard")
        and (tag in node.target.tags or node.meta.get("unbacked_bindings"))
    ]


class OperatorContract:
    """Subclasses provide a `case` fixture."""

    @pytest.mark.unsanitized
    def test_opcheck(self, case, device):
        with Recorder() as recorder:
            case.run(case.tensors(device))
        assert len(recorder.calls) >= 1 + case.differentiable
        for number, (operator, arguments) in enumerate(recorder.calls):
            track = case.differentiable and number == 0
            arguments = [
                x.detach().requires_grad_(track and x.is_floating_point())
                if torch.is_tensor(x)
                else x
                for x in arguments
            ]
            assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}

    @pytest.mark.unsanitized
    def test_compiles_whole_with_changing_sizes(self, case, device):
        torch.compiler.reset()
        compiled = torch.compile(case.function, fullgraph=True)
        for size in (1, 2, 3):
            tensors = case.tensors(device, size)
            assert_all_near(case.run(tensors, compiled), case.run(tensors), SAME)

    @needs_gpu
    @pytest.mark.unsanitized
    def test_reduce_overhead(self, case):
        torch.compiler.reset()
        compiled = torch.compile(case.function, fullgraph=True, mode="reduce-overhead")
        for _ in range(3):  # warm-up, recording, replay
            torch.compiler.cudagraph_mark_step_begin()
            tensors = case.tensors("cuda")
            assert_all_near(case.run(tensors, compiled), case.run(tensors), SAME)

    @pytest.mark.unsanitized
    def test_export_keeps_values_and_gradients(self, case, device):
        tensors = case.tensors(device)
        program = exported(case.function, tensors)
        assert_all_near(case.run(tensors, program.module()), case.run(tensors), SAME)
        assert not outside_cuda_graphs(program)

    def test_meta_tensors_give_the_shapes(self, case):
        tensors = case.tensors()
        on_meta = as_list(case.function(*(x.to("meta") for x in tensors)))
        real = as_list(case.function(*tensors))
        assert [(y.shape, y.dtype) for y in on_meta] == [(y.shape, y.dtype) for y in real]

    @pytest.mark.parametrize("view", [every_other, axes_reversed, off_alignment, lazily_negated])
    def test_any_layout(self, case, device, view):
        tensors = case.tensors(device)
        assert_all_near(case.run([view(x) for x in tensors]), case.run(tensors), SAME)

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    def test_half_precision_is_computed_in_float32(self, case, device, dtype):
        halves = [x.to(dtype) if x.is_floating_point() else x for x in case.tensors(device)]
        with torch.autocast(device.type, torch.bfloat16):
            actual = as_list(case.function(*halves))
        expected = as_list(
            case.function(*(x.float() if x.is_floating_point() else x for x in halves))
        )
        if case.follows_autocast and device.type == "cuda":
            assert {y.dtype for y in actual} == {torch.bfloat16}
            assert_all_near(actual, expected, torch.finfo(torch.bfloat16).eps)
            return
        assert [y.dtype for y in actual] == [y.dtype for y in expected]
        assert_all_near(actual, expected, SAME)

    def test_inference_mode(self, case, device):
        tensors = case.tensors(device)
        with torch.inference_mode():
            actual = as_list(case.function(*(x.clone() for x in tensors)))
        assert_all_near(actual, as_list(case.function(*tensors)), SAME)

    def test_torchs_defaults_do_not_matter(self, case, device):
        def run():
            inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
            outputs = as_list(case.function(*inputs))
            if case.differentiable:
                sum(y.square().sum() for y in outputs).backward()
            return outputs + [x.grad for x in inputs if x.grad is not None]

        tensors = case.tensors(device)
        with torch_defaults(torch.float64, "meta"):
            actual = run()
        expected = run()
        assert [y.dtype for y in actual] == [y.dtype for y in expected]
        assert_all_near(actual, expected, SAME)

    def test_first_derivatives_only(self, case, device):
        tensors = [x.requires_grad_(x.is_floating_point()) for x in case.tensors(device)]
        output = as_list(case.function(*tensors))[0]
        assert output.requires_grad == case.differentiable
        if case.differentiable:
            (gradient,) = torch.autograd.grad(output.sum(), tensors[0], create_graph=True)
            with pytest.raises(RuntimeError, match="second derivatives"):
                gradient.sum().backward()
            with pytest.raises(NotImplementedError, match="forward-mode"):
                torch.func.jvp(lambda x: case.function(x, *tensors[1:]), (tensors[0],), (gradient,))

    @pytest.mark.parametrize(
        ("spoil", "error"),
        [
            pytest.param(lambda x: x.to(torch.int16), TypeError, id="dtype"),
            pytest.param(lambda x: x.cpu().numpy(), TypeError, id="array"),
            pytest.param(lambda x: x.flatten()[0], ValueError, id="rank"),
        ],
    )
    def test_errors_name_the_argument(self, case, device, spoil, error):
        named = {name: x.to(device) for name, x in case.make(1).items()}
        for name in named:
            with pytest.raises(error, match=f"^{name}: expected"):
                case.function(*{**named, name: spoil(named[name])}.values())

    def test_mixed_devices_raise(self, case, device):
        tensors = case.tensors(device)
        other = "meta" if device.type == "cpu" else "cpu"
        for i, x in enumerate(tensors):
            with pytest.raises(ValueError, match="expected device"):
                case.function(*tensors[:i], x.to(other), *tensors[i + 1 :])

    def test_thread_count_does_not_matter(self, case):
        tensors, threads, results = case.tensors(size=8), torch.get_num_threads(), []
        try:
            for count in (1, 3):
                torch.set_num_threads(count)
                results.append(case.run(tensors))
        finally:
            torch.set_num_threads(threads)
        assert_all_near(*results, SAME)

    @pytest.mark.unsanitized  # racecheck loses track of launches from several threads, or hangs
    def test_concurrent_callers(self, case, device):
        inputs = [case.tensors(device, size) for size in (1, 2, 3, 4)]
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(case.run, inputs))
        for tensors, result in zip(inputs, results, strict=True):
            assert_all_near(result, case.run(tensors), SAME)

    @pytest.mark.unsanitized
    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_runs_in_a_forked_child(self, case):
        tensors, threads = case.tensors(size=8), torch.get_num_threads()
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=lambda: sender.send(as_arrays(case.function(*tensors))))
        try:
            torch.set_num_threads(max(threads, 2))
            expected = as_list(case.function(*tensors))  # starts the pool that a child would await
            child.start()
            assert receiver.poll(60), "the child hangs"
            assert_all_near(map(torch.from_numpy, receiver.recv()), expected, SAME)
        finally:
            torch.set_num_threads(threads)
            if child.is_alive():
                child.kill()

    @pytest.mark.unsanitized
    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_runs_in_a_data_loader_worker(self, case):
        tensors = case.tensors(size=8)
        expected = as_list(case.function(*tensors))
        (actual,) = torch.utils.data.DataLoader(
            [0],
            num_workers=1,
            timeout=60,
            multiprocessing_context="fork",
            collate_fn=lambda _: as_arrays(case.function(*tensors)),
        )
        assert_all_near(map(torch.from_numpy, actual), expected, SAME)

    @needs_gpu
    @pytest.mark.unsanitized
    def test_uses_the_callers_stream(self, case):
        tensors = case.tensors("cuda")
        expected = case.run(tensors)
        late = [torch.zeros_like(x) for x in tensors]
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)  # work on any other stream would see the zeros
            for target, x in zip(late, tensors, strict=True):
                target.copy_(x)
            assert_all_near(case.run(late), expected, SAME)

    @needs_gpu
    @pytest.mark.unsanitized
    def test_cuda_graph_replays_on_new_data(self, case):
        def step(tensors):
            inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
            outputs = as_list(case.function(*inputs))
            if not case.differentiable:
                return outputs
            loss = sum(y.square().sum() for y in outputs)
            return [*outputs, *torch.autograd.grad(loss, [x for x in inputs if x.requires_grad])]

        static, fresh = case.tensors("cuda"), case.tensors("cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = step(static)
        for target, x in zip(static, fresh, strict=True):
            target.copy_(x)
        graph.replay()
        assert_all_near(results, step(fresh), SAME)

    @needs_gpu
    @pytest.mark.unsanitized
    def test_works_after_running_out_of_memory(self, case):
        """Memory comes back by degrees, so that early and late allocations both get to fail."""
        tensors, hoard, failures = case.tensors("cuda"), [], 0
        expected = case.run(tensors)
        torch.cuda.empty_cache()
        whole = torch.cuda.get_device_properties(tensors[0].device).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**26) / whole)
        try:
            for size in (2**20, 2**14, 2**9):
                with suppress(torch.cuda.OutOfMemoryError):
                    while True:
                        hoard.append(tensors[0].new_empty(size, dtype=torch.uint8))
            while hoard:
                with suppress(torch.cuda.OutOfMemoryError):
                    case.run(tensors)
                    break
                failures += 1
                del hoard[-failures:]
        finally:
            hoard.clear()
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert failures
        assert_all_near(case.run(tensors), expected, SAME)

    @pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs a second GPU")
    def test_runs_on_the_tensors_gpu(self, case):
        tensors = case.tensors("cuda:1")
        with torch.cuda.device(0):
            results = case.run(tensors)
            with pytest.raises(ValueError, match="expected device"):
                case.function(tensors[0].to("cuda:0"), *tensors[1:])
        assert {y.device for y in results} == {torch.device("cuda:1")}
        assert_all_near(results, case.run([x.cpu() for x in tensors]), 2e-4)
