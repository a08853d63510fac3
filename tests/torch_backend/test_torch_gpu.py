"""torch.compile for a GPU: on the emulator, on the stand-in for the driver, and on a real one."""

import ctypes

import numpy as np
import pytest
from support import outside

torch = outside.module("torch")

from torch import nn  # noqa: E402
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.fx.experimental.symbolic_shapes import ShapeEnv  # noqa: E402
from torch.nn import functional  # noqa: E402

import tilewright  # noqa: E402
from tilewright.backends.cuda.backend import emulator  # noqa: E402
from tilewright.errors import ArgumentError, RunError, UnsupportedError  # noqa: E402
from tilewright.torch_backend import backend, devices  # noqa: E402


class Layers(nn.Module):
    """Of the kinds that PyTorch takes apart in another way on a GPU."""

    def __init__(self):
        super().__init__()
        self.convolution, self.batch = nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2)
        self.linear, self.rms, self.layer = nn.Linear(4, 8), nn.RMSNorm(8), nn.LayerNorm(8)

    def forward(self, x):
        y = self.layer(self.rms(self.linear(self.batch(self.convolution(x)).relu())))
        y = functional.scaled_dot_product_attention(y, y, y, is_causal=True)
        return y + torch.arange(8, device=x.device), y.transpose(1, 2).softmax(-1)


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class _CpuAsGpu:
    """Lets the CPU's tensors pass for those of the stand-in's device, which shares their memory.

    Those without axes stay the CPU's.
    """

    def __init__(self, fake, monkeypatch):
        self.fake, self.regions, real = fake, {}, torch.Tensor.data_ptr
        self.stream = 0

        def data_ptr(x):
            if not x.dim():
                return real(x)
            storage = x.untyped_storage()
            key = storage.data_ptr(), storage.nbytes()
            if key not in self.regions:
                self.regions[key] = region = fake.device.heap.allocate(key[1])
                memory = (ctypes.c_uint8 * len(region.data)).from_address(key[0])
                region.data = np.frombuffer(memory, np.uint8)
            return self.regions[key].start + real(x) - key[0]

        monkeypatch.setattr(fake, "is_prompt", True)
        monkeypatch.setattr(torch.Tensor, "data_ptr", data_ptr)
        monkeypatch.setattr(devices, "gpu_of", lambda _: torch.device("cpu", 0))
        monkeypatch.setattr(
            "tilewright.torch_backend.settings.Settings.is_on_gpu",
            lambda _, x: isinstance(x, torch.Tensor) and x.dim() > 0,
        )
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: self.stream, False)


@pytest.fixture(params=["emulator", pytest.param("driver", marks=pytest.mark.gpu)])
def place(request, monkeypatch):
    """The device for tensors, and the options of torch.compile."""
    if request.param == "emulator":
        return "cpu", {"target": "cuda-emulator"}
    if torch.cuda.is_available():
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        return "cuda", {}
    _CpuAsGpu(request.getfixturevalue("fake"), monkeypatch)
    return "cpu", {}


def compiled(function, options, **more):
    return torch.compile(function, backend=backend, options=options, **{"fullgraph": True, **more})


def test_a_frozen_model_matches_eager(place):
    device, options = place
    model, x = Layers().eval().to(device), torch.randn(2, 3, 7, 6, device=device)
    found = compiled(model, {**options, "freeze": True})(x)
    torch.testing.assert_close(found, model(x), atol=2e-5, rtol=2e-5, check_stride=False)
    assert not options or emulator("sm_80").reports


def test_sizes_vary_and_a_cache_is_filled_in_place(place):
    device, options = place

    def step(cache, positions, new, scale):
        cache[:, positions] = new.to(cache.dtype) * scale
        return cache.float().sum(1), new[new > 0]

    ours, theirs = (torch.zeros(2, 9, 4, dtype=torch.bfloat16, device=device) for _ in "ab")
    run = compiled(step, options)
    for start, count in ((0, 3), (3, 2), (5, 4)):
        given = (
            torch.arange(start, start + count, device=device),
            torch.randn(2, count, 4).to(device),
        )
        torch.testing.assert_close(run(ours, *given, count), step(theirs, *given, count))
        assert torch.equal(ours, theirs)
        kernels = [report.kernel for report in emulator("sm_80").reports]
        assert not options or any(name.startswith("scatter") for name in kernels)
    with pytest.raises(RunError, match="out of bounds"):
        run(ours, given[0] + 1, given[1], 4)


def test_an_op_that_we_lack_runs_between_two_programs(place):
    device, options = place

    def inverse(x):
        return torch.linalg.inv(x @ x.T + torch.eye(3, device=x.device)) * 2

    x = torch.randn(3, 3, device=device)
    with pytest.warns(UserWarning, match="runs in eager PyTorch"):
        torch.testing.assert_close(compiled(inverse, options, fullgraph=False)(x), inverse(x))


@pytest.mark.gpu
def test_a_call_on_the_current_stream_copies_nothing_and_can_be_captured(fake, monkeypatch):
    from tilewright.gpu.driver import open_device

    gpu, model, x = _CpuAsGpu(fake, monkeypatch), nn.Linear(4, 4), torch.randn(3, 4)
    cache, positions = torch.zeros(8, 4), torch.tensor([1, 2, 3])

    def step(cache, positions, x, temperature):
        cache[positions] = model(x / temperature)
        return model(cache.tanh())

    run = compiled(step, {})
    for temperature in (0.5, 0.7):  # from the second on, Dynamo passes it as a tensor on the CPU
        run(cache, positions, x, temperature)
    gpu.stream, before = open_device().create_stream(), fake.calls.copy()
    with fake.capture(gpu.stream) as graph:
        result = run(cache, positions, x, 0.9)
    assert not any("Memcpy" in name or "Synchronize" in name for name in fake.calls - before)
    x.mul_(2), positions.add_(4)
    expected = step(cache.clone(), positions, x, 0.9)
    graph.replay()
    open_device().synchronize()
    torch.testing.assert_close(result, expected)
    graph.destroy()


def test_a_graph_that_was_traced_on_cuda_becomes_the_right_program(monkeypatch, tmp_path):
    """PyTorch traces fake CUDA tensors with no GPU."""
    model, mode = Layers().eval(), FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
    state = {k: v for k, v in model.state_dict().items() if v.is_floating_point()}

    def function(x, *weights):
        y, z = torch.func.functional_call(model, dict(zip(state, weights)), (x,))
        narrow = (y * 4).round().half()
        wide = (
            torch.ops.aten._softmax(narrow, -1, True) if y.is_cuda else narrow.float().softmax(-1)
        )
        return y, z.cpu(), wide

    given = [torch.randn(2, 3, 7, 6), *state.values()]
    fakes = [FakeTensor(mode, x.to("meta"), torch.device("cuda:0")) for x in given]
    with mode:
        graph = make_fx(function, pre_dispatch=True)(*fakes)
    for node in graph.graph.nodes:
        node.meta["example_value"] = node.meta.get("val")
    monkeypatch.setattr("tilewright.gpu.driver.open_device", lambda _: emulator("sm_80"))
    backend(graph, fakes, options={"save_mlir": tmp_path})
    (saved,) = tmp_path.glob("*.mlir")
    found = tilewright.compile(saved, "interpreter")["main"](*given)
    for ours, theirs in zip(found, function(*given), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_a_graph_is_for_one_gpu_and_its_target():
    def captured(*names):
        graph = torch.fx.Graph()
        with FakeTensorMode():
            for n, name in enumerate(names):
                graph.placeholder(f"x{n}").meta["example_value"] = torch.empty(2, device=name)
        graph.output(())
        return torch.fx.GraphModule(nn.Module(), graph)

    assert devices.gpu_of(captured("cpu")) is None
    assert devices.gpu_of(captured("cpu", "cuda:1")) == torch.device("cuda:1")
    with pytest.raises(UnsupportedError, match="is on 'cuda:1' and other tensors are on 'cuda:0'"):
        backend(captured("cuda:0", "cuda:1"), [])
    with pytest.raises(ArgumentError, match="tensors on 'cuda:0' must be cuda, not 'cpu'"):
        backend(captured("cuda:0"), [], options={"target": "cpu"})
