"""How torch.compile's backend treats memory, sizes, gradients and bad input."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import outside

import tilewright
from tilewright.backends.cpu.backend import CpuBackend
from tilewright.backends.cpu.chips import runnable_chip
from tilewright.backends.cpu.launcher import Launcher
from tilewright.errors import RunError, UnsupportedError
from tilewright.text import print_ir

torch = outside.module("torch")
calls = outside.module("tilewright.torch_backend.calls")
nn, assert_close = torch.nn, torch.testing.assert_close


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def programs(monkeypatch):
    """The text of each program that is made."""
    made, original = [], calls.CompiledGraph.__init__

    def spy(self, module, *rest):
        original(self, module, *rest)
        made.append(print_ir(module))

    monkeypatch.setattr(calls.CompiledGraph, "__init__", spy)
    return made


def compiled(function, dynamic=None, fullgraph=True, **options):
    return torch.compile(
        function, backend="tilewright", fullgraph=fullgraph, dynamic=dynamic, options=options
    )


def refusal(function, *arguments, **options):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed) as caught:
        compiled(function, **options)(*arguments)
    assert isinstance(caught.value.inner_exception, tilewright.Error)
    return caught.value.inner_exception


def test_no_tensor_is_copied_on_the_way_in_or_out(monkeypatch):
    seen, run = {}, Launcher.run

    def spy(self, arguments, *rest):
        results = run(self, arguments, *rest)
        seen["in"], seen["out"] = ({a.ctypes.data for a in x} for x in (arguments, results))
        return results

    monkeypatch.setattr(Launcher, "run", spy)
    inputs = [
        torch.randn(3, 4).bfloat16(),
        torch.randn(3, 4) > 0,
        torch.arange(250, 256, dtype=torch.uint8),
        torch.randn(3, 4).t(),
        torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        torch.randn(5, 1).expand(2, 5, 3),
        torch.randn(6, 7)[1::2, 2:5].t(),
        torch.randn(9).unfold(0, 3, 2),
        torch.tensor(2.5, dtype=torch.float16),
    ]

    def doubled(*tensors):
        return [x + x for x in tensors]

    results = compiled(doubled)(*inputs)
    assert_close(results, doubled(*inputs), check_stride=True)
    assert seen["in"] == {x.data_ptr() for x in inputs}
    assert seen["out"] == {x.data_ptr() for x in results}


@torch.no_grad()
def test_changed_and_replaced_parameters_are_noticed():
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    fast = compiled(model)
    first = fast(x)
    kept = first.clone()
    model.weight.mul_(2)
    assert_close(fast(x), model(x))
    model.weight.data.add_(1)
    assert_close(fast(x), model(x))
    model.weight = nn.Parameter(torch.randn(3, 4))
    assert_close(fast(x), model(x))
    assert_close(first, kept, atol=0, rtol=0)


def test_inputs_change_in_place_and_results_alias_as_in_eager():
    def function(x, y, z):
        before = x * 1
        x.add_(y)
        y.copy_(before)
        z[1:, 0] = 7
        total = x + z
        return x, z[1:].t(), total, total[0], total.clone(), y.clone()

    ours = [torch.randn(3, 2), torch.randn(2, 3).t(), torch.randn(3, 4)[:, ::2]]
    theirs = [x.clone() for x in ours]
    results, expected = compiled(function)(*ours), function(*theirs)
    for tensors in (results, expected):
        tensors[0].mul_(2), tensors[1].neg_(), tensors[2].add_(1)
    assert_close((results, ours), (expected, theirs))
    assert results[0] is ours[0]


def test_one_tensor_may_be_two_arguments():
    def function(x, y):
        x.mul_(2)
        return x[:2] + y[:2]

    ours = torch.randn(5)
    theirs = ours.clone()
    assert_close(compiled(function)(ours, ours[1:]), function(theirs, theirs[1:]))
    assert_close(ours, theirs)


@torch.no_grad()
def test_buffers_are_updated():
    ours, theirs = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    fast = compiled(ours)
    for _ in range(2):
        x = torch.randn(5, 3)
        assert_close(fast(x), theirs(x))
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_kv_cache_of_either_kind(programs):
    def attend(token, position, fixed, grown):
        fixed.index_copy_(2, position, token)
        grown = torch.cat([grown, token], 2)
        seen = torch.arange(fixed.shape[2]) <= position[:, None]
        sdpa = nn.functional.scaled_dot_product_attention
        return sdpa(token, fixed, fixed, seen), sdpa(token, grown, grown), grown

    fast, fixed, grown = compiled(attend), torch.zeros(1, 2, 12, 8), torch.empty(0)
    for position in torch.arange(12)[:, None]:
        token = torch.randn(1, 2, 1, 8)
        expected = attend(token, position, fixed.clone(), grown)
        *results, grown = fast(token, position, fixed, grown)
        assert_close((*results, grown), expected)
        assert_close(fixed[:, :, : position + 1], grown)
    assert len(programs) == 3  # for no keys so far, for one, and for any number
    assert all("memref<1x2x12x8xf32>" in text for text in programs)  # it is never copied


def test_slices_are_stored_in_place_only_where_the_old_ones_are_not_read():
    def function(silent, read, swapped, places, new):
        silent[places] = new
        before = read * 2
        read[places] = new
        swapped[places] = swapped[places.flip(0)]
        return before, read + 1

    ours = [*torch.randn(3, 5, 2).unbind(), torch.tensor([-1, 1]), torch.randn(2, 2)]
    ours, theirs = ([x.clone() for x in ours] for _ in range(2))
    fast = compiled(function)
    assert_close((fast(*ours), ours), (function(*theirs), theirs))
    with pytest.raises(RunError, match=__file__):
        compiled(lambda x, i: x.index_copy_(0, i, x.new_ones(1)))(torch.ones(3), torch.tensor([3]))


def test_numbers_go_in_and_come_out(programs):
    def function(x, count, factor):
        return x[: count // 2] * factor + count, count * x.shape[0], x.sum().item(), None

    fast = compiled(function)
    for count in range(6, 16):
        x = torch.randn(count + 3)
        assert_close(fast(x, count, count / 7), function(x, count, count / 7), atol=1e-5, rtol=1e-5)
    assert len(programs) == 2


@torch.no_grad()
def test_one_program_serves_new_sizes(programs):
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    fast = compiled(model, dynamic=True)
    for length in range(9, 21):
        x = torch.randn(2 + length % 3, length, 8)
        padding = torch.arange(length).expand(len(x), -1) > torch.arange(len(x))[:, None] + 1
        assert_close(fast(x, src_key_padding_mask=padding), model(x, src_key_padding_mask=padding))
    assert len(programs) == 1


def test_sizes_are_compiled_one_by_one_where_they_must_be(programs, caplog):
    def function(x):
        return nn.functional.conv1d(x[None] + 1, x[None, None, :2], stride=len(x) - 1)

    fast = compiled(function, dynamic=True)
    sizes = range(3, 4 + torch._dynamo.config.recompile_limit)
    with caplog.at_level(logging.INFO, "tilewright.torch"):
        for size in (*sizes, *sizes):
            x = torch.randn(size)
            assert_close(fast(x), function(x))
    assert len(programs) == len(sizes)
    assert "aten.convolution" in caplog.text


def test_options(tmp_path, monkeypatch):
    chosen, original = [], CpuBackend.load

    def spy(self, *arguments):
        chosen.append((self.chip_name, self.threads))
        return original(self, *arguments)

    monkeypatch.setattr(CpuBackend, "load", spy)
    chip, x = runnable_chip(None).name, torch.randn(5)
    options = {"threads": 3, "chip": chip, "specialize": True, "save_mlir": tmp_path / "new"}
    assert_close(compiled(lambda x: x * 3, dynamic=True, **options)(x), x * 3)
    assert chosen == [(chip, 3)]
    (file,) = (tmp_path / "new").iterdir()
    assert "tensor<5xf32>" in file.read_text()
    assert_close(torch.from_numpy(tilewright.compile(file)["main"](x)), x * 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": 1}, "unknown option 'thread'"),
        ({"threads": 0}, "threads must be"),
        ({"chip": "abacus"}, "abacus"),
        ({"specialize": "no"}, "True or False"),
        ({"save_mlir": 3}, "path of a folder"),
        ({"save_mlir": __file__}, "cannot make the folder"),
    ],
)
def test_bad_options(options, message):
    assert message in str(refusal(lambda x: -x, torch.ones(2), **options))


def test_calls_from_many_threads():
    fast, inputs = compiled(lambda x: x * 2), torch.randn(200, 50).unbind()
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(fast, inputs)), [x * 2 for x in inputs])


def test_a_model_runs_outside_no_grad_until_a_gradient_is_wanted():
    first, second, x = nn.Linear(4, 4), nn.Linear(4, 2), torch.randn(3, 4)

    def model(x):
        hidden = first(x)
        torch._dynamo.graph_break()
        return second(hidden.relu_()), hidden, x + 1

    results = compiled(model, fullgraph=False)(x)
    assert_close(results, model(x))
    assert [y.requires_grad for y in results] == [True, True, False]
    for result in results[:2]:
        with pytest.raises(UnsupportedError, match="is for inference"):
            result.add_(1).sum().backward()
    assert first.weight.grad is None


def test_an_input_that_requires_grad_is_refused_unless_autograd_is_off():
    x = torch.randn(3, requires_grad=True)
    assert "`x` requires grad" in str(refusal(lambda x: x * 2, x))
    with torch.inference_mode():
        assert_close(compiled(lambda x: x * 3)(x), x * 3)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: torch.linalg.inv(x + 1), "linalg"),
        (lambda x: torch.special.airy_ai(x + 1), "aten.special_airy_ai"),
        (lambda x: nn.functional.dropout(x), "model.eval()"),
        (lambda x: x.to("meta") + 1, "not on the CPU"),
        (lambda x: torch.cond(x[0, 0] > 0, torch.sin, lambda y: y.det() * y, (x,)), "det"),
    ],
)
def test_an_unsupported_op_is_named_with_its_line(function, words):
    error = refusal(function, torch.eye(2))
    assert isinstance(error, UnsupportedError)
    assert words in error.message
    assert (error.place.file, error.place.line) == (__file__, function.__code__.co_firstlineno)


def test_a_tensor_on_another_device():
    error = refusal(nn.Linear(2, 2, device="meta"), torch.ones(2, device="meta"))
    assert "weight` is on the device 'meta'" in str(error)


def test_an_index_out_of_range_names_the_line():
    def pick(x, i):
        return x[i]

    fast = compiled(pick)
    assert fast(torch.arange(3), torch.tensor([-1])) == 2
    for bad in (3, -4):
        with pytest.raises(RunError, match=f"{__file__}:{pick.__code__.co_firstlineno + 1}"):
            fast(torch.arange(3), torch.tensor([bad]))


def test_a_second_process_finds_the_code_in_the_cache(tmp_path, capsys):
    script = tmp_path / "model.py"
    script.write_text(
        "import sys, torch\n"
        "def f(x): return (x @ x.t()).softmax(-1).reshape(-1, 1) + x.shape[0] // 2\n"
        "total = torch.compile(f, backend='tilewright', dynamic=True)(torch.ones(4, 3)).sum()\n"
        "print(float(total), 'tilewright.compiler.pipeline' in sys.modules)\n"
    )
    exec(compile(script.read_text(), str(script), "exec"), {"__name__": "__main__"})
    assert capsys.readouterr().out.split() == ["36.0", "True"]
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["36.0", "False"]


@pytest.mark.filterwarnings("ignore:.*eager PyTorch")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.functional.scaled_dot_product_attention(x, x, x),
        lambda x: nn.functional.interpolate(x, scale_factor=2.0, mode="bilinear"),
    ],
)
def test_a_derivative_that_the_graph_itself_takes(function):
    derivative, x = torch.func.grad(lambda x: function(x).square().sum()), torch.randn(1, 1, 3, 4)
    assert_close(compiled(lambda x: derivative(x), fullgraph=False)(x), derivative(x))


def test_an_expanded_result_is_not_written_out():
    x = torch.randn(4)
    found = compiled(lambda x: (x * 2).expand(10**10, 4)[None])(x)
    assert found.stride(1) == 0 and found[0, -1].equal(x * 2)


@pytest.mark.parametrize("shape", [(1, 2, 2, 3), (2, 1, 3), (3,), ()])
def test_slices_that_broadcast_are_stored_in_place(shape, programs):
    def store(cache, positions, new):
        cache[:, :, positions] = new
        return cache.sum(2)

    ours, given = torch.randn(1, 2, 5, 3), (torch.tensor([3, -1]), torch.randn(shape))
    theirs = ours.clone()
    assert_close((compiled(store)(ours, *given), ours), (store(theirs, *given), theirs))
    assert "memref<1x2x5x3xf32>" in programs[0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_gather_does_not_write_out_an_expanded_table(dynamic):
    def neighbours(x, places):
        return x.expand(len(places), -1, -1).gather(1, places)

    x, places = torch.randn(10**6, 2), torch.randint(10**6, (10**5, 3, 2))
    assert_close(compiled(neighbours, dynamic)(x, places), neighbours(x, places))


def test_rrelu_draws_nothing_for_inference():
    layer, x = nn.RReLU().eval(), torch.randn(9)
    assert_close(compiled(layer)(x), layer(x))


def test_a_graph_with_a_constant_and_no_input():
    assert compiled(lambda: torch.tensor([1.0, 2.0]) * 2)().tolist() == [2, 4]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_overlapping_inputs_may_move_from_call_to_call(mode):
    def function(a, b):
        a.mul_(2)
        return a + b

    fast = compiled(function)
    for length, first, second in [(20, 0, 2), (20, 1, 4), (10, 0, 2), (20, 0, 12), (20, 0, 2)]:
        with mode():
            ours, theirs = torch.arange(length * 1.0), torch.arange(length * 1.0)
            found = fast(ours[first:][:8], ours[second:][:8])
            expected = function(theirs[first:][:8], theirs[second:][:8])
        torch.testing.assert_close((found, ours), (expected, theirs))


def test_an_offset_counts_from_the_start_of_the_memory_at_each_call():
    fast, x = compiled(lambda x: x.as_strided([2], [1], 3) + 1), torch.arange(12)
    assert fast(x[:8]).tolist() == fast(x[2:10]).tolist() == [4, 5]


def test_inputs_that_come_to_overlap_are_refused():
    def function(a, b):
        a.add_(1)
        return b * 1

    fast, x = compiled(function), torch.zeros(12)
    fast(torch.zeros(6), torch.zeros(6))
    assert fast(x[:6], x[6:]).sum() == 0
    with pytest.raises(tilewright.errors.ArgumentError, match="overlaps"):
        fast(x[:6], x[2:8])
    assert x.tolist() == [1] * 6 + [0] * 6


@torch.no_grad()
@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"dynamic": True, "specialize": True}])
def test_frozen_weights_are_a_snapshot_of_each_module(options, programs):
    def make():
        return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).eval()

    first, second, x = make(), make(), torch.randn(2, 4)
    fast, expected = compiled(first, freeze=True, **options), first(x)
    assert_close(fast(x), expected)
    assert "parameter.named" in programs[0] and "running_mean" in programs[0]
    assert_close(compiled(second, freeze=True, **options)(x), second(x))
    first[0].weight.mul_(2)
    assert_close(fast(x), expected)


@torch.no_grad()
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_buffer_that_changes_is_never_stale_nor_bound_again(in_place, dynamic, programs):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(2))
            self.scale = nn.Parameter(torch.tensor([2.0, 3.0]))

        def forward(self, x):
            x = x * self.scale + self.count
            torch._dynamo.graph_break()
            self.count = self.count.add_(1) if in_place else self.count + 1
            return x * self.count

    ours, theirs = compiled(Counter(), dynamic, fullgraph=False, freeze=True), Counter()
    for _ in range(6):
        assert_close(ours(torch.ones(3, 2)), theirs(torch.ones(3, 2)))
    assert len(programs) <= 4


@torch.no_grad()
def test_frozen_weights_are_saved_beside_their_mlir(tmp_path):
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    compiled(model, freeze=True, save_mlir=tmp_path)(x)
    (path,) = tmp_path.glob("*.mlir")
    assert_close(torch.as_tensor(tilewright.compile(path)["main"](x)), model(x))
