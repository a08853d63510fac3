"""What `torch.export` gives, compiled with its weights."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import commands, outside

import tilewright
from tilewright.errors import RunError, UnsupportedError

torch = outside.module("torch")
nn, Dim = torch.nn, torch.export.Dim


class Module(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, x, y=None):
        return self.function(self, x) if y is None else self.function(self, x, y)


def compiled(model, *inputs, sizes=None, **options):
    return tilewright.compile(torch.export.export(model, inputs, dynamic_shapes=sizes), **options)


def assert_same(found, expected):
    found = [torch.as_tensor(x) for x in (found if isinstance(found, tuple) else [found])]
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-emulator"])
def test_a_small_network_on_every_target(target):
    layers = nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 4), nn.LayerNorm(4)).eval()
    x = torch.randn(2, 2, 4, 4)
    assert_same(compiled(model, x, target=target)["main"](x), model(x))


def test_sizes_may_follow_from_one_another_and_be_0_or_1():
    model = Module(lambda _, x, y: (torch.cat([x, y[::2]]).softmax(0) * y.shape[0], x.sum(0)))
    n = Dim("n", max=20)
    function = compiled(
        model, torch.randn(3, 2), torch.randn(7, 2), sizes=({0: n}, {0: 2 * n + 1})
    )["main"]
    for size in (0, 1, 20):
        x, y = torch.randn(size, 2), torch.randn(2 * size + 1, 2)
        assert_same(function(x, y), model(x, y))
    with pytest.raises(RunError, match="y has size 6 in dimension 0, but the model needs 7"):
        function(torch.randn(3, 2), torch.randn(6, 2))
    with pytest.raises(RunError, match=r"x.shape\[0\] is 21, but .* at most 20"):
        function(torch.randn(21, 2), torch.randn(43, 2))


@pytest.mark.parametrize(
    ("name", "function", "size"),
    [
        ("amax", lambda x: x.amax(0), 0),
        ("argmax", lambda x: x.argmax(), 0),
        ("topk", lambda x: x.topk(2, 0).values, 1),
        ("reflection_pad1d", lambda x: nn.functional.pad(x.t(), (0, 1), "reflect"), 1),
        ("squeeze", lambda x: x.squeeze().sum(0), 1),
    ],
)
def test_a_size_under_2_is_refused_where_an_op_cannot_take_it(name, function, size):
    model, x = Module(lambda _, x: function(x)), torch.randn(2, 3)
    ours = compiled(model, torch.randn(4, 3), sizes=({0: Dim.DYNAMIC},))["main"]
    assert_same(ours(x), function(x))
    with pytest.raises(RunError, match=rf"x.shape\[0\] is {size}, but {name} "):
        ours(x[:size])


def test_a_buffer_is_state_and_the_module_keeps_its_own():
    def step(self, x, at):
        self.cache.index_copy_(0, at, x)
        self.calls.add_(1)
        return self.cache.sum(0) / self.calls

    model = Module(step, cache=torch.zeros(4, 3), calls=torch.zeros(()))
    function = compiled(model, torch.ones(1, 3), torch.tensor([0]))["main"]
    inputs = [(torch.randn(1, 3), torch.tensor([n % 4])) for n in range(6)]
    found = [function(*each) for each in inputs]
    assert model.calls == 0
    for ours, each in zip(found, inputs):
        assert_same(ours, model(*each))


def test_state_that_pytorch_cannot_decompose_is_refused():
    both = torch.zeros(6)
    model = Module(lambda self, x: self.a.add_(x) + self.b, a=both[:4], b=both[2:])
    with pytest.raises(UnsupportedError, match=r"cannot decompose.* changes a or b, give each"):
        compiled(model, torch.ones(4))


def test_the_caller_s_autocast_and_device_do_not_reach_the_program():
    model = Module(lambda self, x: self.layer(x).cummax(0)[1], layer=nn.Linear(3, 2))
    both, x = Module(lambda self, x: (self.m.layer(x), self.m(x)), m=model), torch.randn(4, 3)
    exported = torch.export.export(both, (x,))
    with torch.autocast("cpu"), torch.device("meta"):
        program = tilewright.compile(exported)
    assert_same(program["main"](x), both(x))


def test_an_input_that_the_model_changes_is_changed():
    model, x = Module(lambda _, x: x.mul_(2) + 1), np.arange(3, dtype=np.float32)
    assert compiled(model, torch.ones(3))["main"](x).tolist() == [1, 3, 5]
    assert x.tolist() == [0, 2, 4]


def test_tied_weights_are_saved_once(tmp_path):
    table, head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
    head.weight = table.weight
    model, x = (
        Module(lambda self, x: self.head(self.main(x)), main=table, head=head),
        torch.tensor([1, 4]),
    )
    compiled(model, x).save(tmp_path / "model.mlir")
    assert len(outside.module("safetensors.numpy").load_file(tmp_path / "model.safetensors")) == 1
    assert_same(tilewright.compile(tmp_path / "model.mlir")["main"](x), model(x))


def test_results_keep_their_signs_and_may_have_sizes_from_the_data():
    model = Module(lambda _, x: ((x * 50).to(torch.uint8), x[x > 1], x.nonzero()))
    function = compiled(model, torch.rand(4))["main"]
    for x in (torch.tensor([0.0, 5.0, 2.0, 1.0]), torch.zeros(4)):
        assert_same(function(x), model(x))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind):
    layer = kind(3, 4, num_layers=2, bidirectional=True, batch_first=True).eval()
    model, x = (
        Module(lambda self, x: self.layer(x)[0], layer=layer),
        torch.randn(2, 9, 3),
    )
    assert_same(compiled(model, x)["main"](x), model(x))


def test_an_error_names_the_layer_and_the_line():
    inner = Module(lambda _, x: torch.linalg.inv(x))
    with pytest.raises(UnsupportedError, match=r"(?s)linalg_inv_ex.*'block.1'") as caught:
        compiled(
            Module(lambda self, x: self.block(x), block=nn.Sequential(nn.ReLU(), inner)),
            torch.eye(2),
        )
    assert caught.value.place.file == __file__


def test_only_zeroed_state_that_pytorch_would_not_save_is_left_out_of_the_weights(tmp_path):
    def forward(m, x):
        for buffer in m.buffers():
            buffer.mul_(2)[1:2].add_(x)
        return tuple(1 / buffer for buffer in m.buffers())

    model, x = Module(forward, kept=torch.zeros(4)), torch.ones(1)
    for name, values in (("zeros", [0.0] * 4), ("minus", [-0.0] * 4), ("late", [0, 0, 0, 1.0])):
        model.register_buffer(name, torch.tensor(values), persistent=False)
    compiled(model, x).save(tmp_path / "model.mlir")
    assert {*load_file(tmp_path / "model.safetensors")} == {"kept", "minus", "late"}
    function = tilewright.compile(tmp_path / "model.mlir")["main"]
    for _ in range(2):
        assert_same(function(x), model(x))


def test_a_model_without_weights_is_planned_and_runs_on_those_that_are_given(tmp_path):
    model, x = (
        nn.Sequential(nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 512)),
        torch.randn(2, 512),
    )
    with torch.device("meta"):
        hollow = nn.Sequential(nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 512))
        torch.export.save(torch.export.export(hollow, (x.to("meta"),)), file := tmp_path / "m.pt2")
    result = commands.tilewright("import", file, "-o", text := tmp_path / "m.mlir")
    assert "lacks the values" in result.stderr and {*tmp_path.iterdir()} == {file, text}
    assert "2.004 MiB" in commands.tilewright("shard", text, "--ranks=2").stdout
    with pytest.raises(tilewright.Error, match="has no value"):
        tilewright.compile(text)
    assert_same(tilewright.compile(file, parameters=model.state_dict())["main"](x), model(x))


def test_a_model_without_weights_keeps_the_buffers_that_no_checkpoint_has():
    def build():
        return Module(
            lambda self, x: self.layer(x) + self.shift.to(x.device), layer=nn.Linear(3, 3)
        )

    with torch.device("meta"):
        hollow = build()
    model, x = build(), torch.randn(2, 3)
    for each in (model, hollow):
        each.register_buffer("shift", torch.arange(3.0), persistent=False)
    exported = torch.export.export(hollow, (x.to("meta"),))
    assert_same(tilewright.compile(exported, parameters=model.state_dict())["main"](x), model(x))
