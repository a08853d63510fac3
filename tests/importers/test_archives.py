"""Loading .pt2 files: the same program as PyTorch loads, with none of the file's text run."""

import collections
import dataclasses
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import outside

import tilewright

torch = outside.module("torch")

from tilewright.importers.pytorch import archives  # noqa: E402

X = torch.arange(12.0).reshape(3, 4) - 5
GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
MARK = "open('ran', 'w')"  # which leaves a file, if it is run


@dataclasses.dataclass
class Answer:
    logits: object
    extra: object


torch.export.register_dataclass(Answer, serialized_type_name="tests.Answer")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.tied = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.register_buffer("turned", torch.rand(4, 4).bfloat16().T[1:], persistent=False)
        self.register_buffer("nothing", torch.zeros(0, 4))

    def forward(self, x):
        y = torch.cat([self.tied(self.first(x)), self.turned.float(), self.nothing])
        y = torch.cond(y.sum() > 0, torch.sin, torch.cos, [y])
        return Answer(y[: x.shape[0] // 2 + 1], {"doubled": 2 * x})


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    model, path = Model(), tmp_path_factory.mktemp("saved") / "model.pt2"
    shapes = [{0: torch.export.Dim.AUTO}]
    torch.export.save(torch.export.export(model, (X.repeat(2, 1),), dynamic_shapes=shapes), path)
    return model, path


def load(path):
    with open(path, "rb") as stream:
        return archives.load(stream, str(path))


def edited(path, member, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile("edited.pt2", "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, change(data) if name.endswith(member) else data)
            assert not name.endswith(member) or change(data) != data
    return "edited.pt2"


def replacing(old, new):
    return lambda data: data.replace(old.encode(), new.encode())


def test_it_gives_eager_s_answers_whatever_classes_and_devices_the_file_names(saved):
    def as_elsewhere(data):
        data = data.replace(b"tests.Answer", b"absent.Output")
        return data.replace(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0')

    model, path = saved
    program = load(edited(path, GRAPH, as_elsewhere))
    x = X.repeat(3, 1)
    got, expected = program.module()(x), model(x)
    assert torch.equal(got["logits"], expected.logits)
    assert torch.equal(got["extra"]["doubled"], 2 * x)
    assert len({program.state_dict[f"{name}.weight"].data_ptr() for name in ("first", "tied")}) == 1


class Pickled:
    def __reduce__(self):
        return open, ("ran", "w")


def test_example_inputs_are_not_unpickled(saved):
    load(edited(saved[1], "sample_inputs/model.pt", lambda _: pickle.dumps(Pickled())))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "member, old, new, message",
    [
        (WEIGHTS, '"use_pickle": false', '"use_pickle": true', "is a pickled object"),
        (WEIGHTS, '"first.bias"', '"a\\"b"', "the path of a layer"),
        (WEIGHTS, '"weight_0"', '"weight_9"', "damaged: it lacks data/weights/weight_9"),
        (WEIGHTS, '"as_int": 4', '"as_int": 40', "damaged, or PyTorch"),
        (GRAPH, '"expr_str": "', f'"expr_str": "{MARK} and ', "is not a size"),
        (GRAPH, '"expr_str": "', f'"expr_str": "Abs(\\"{MARK}\\") + ', "is not a size"),
        (GRAPH, '"guards_code": [', f'"guards_code": ["{MARK}"], "old": [', "cannot be checked"),
        (GRAPH, '"name": "x"', f'"name": "x={MARK}"', "is not a name"),
        (GRAPH, '"forward_arg_names": ["x', f'"forward_arg_names": ["x={MARK}', "is not a name"),
        (GRAPH, "torch.ops.aten.cat.default", "torch.save", "is not an op on tensors"),
        (GRAPH, "torch.ops.aten.cat.default", "torch.ops.aten.save.default", "not an op on"),
        (GRAPH, "torch.ops.aten.cat.default", "torch.ops.mine.cat.default", "import the library"),
        (GRAPH, '"major": ', '"major": 9', "schema version"),
        ("byteorder", sys.byteorder, "other", "the other byte order"),
    ],
)
def test_text_that_is_not_plain_is_refused(saved, member, old, new, message):
    with pytest.raises(tilewright.Error, match=message):
        load(edited(saved[1], member, replacing(old, new)))
    assert not Path("ran").exists()


def test_no_module_that_the_file_names_is_imported(saved):
    def with_a_factory(data):
        graph = json.loads(data)
        signature = graph["graph_module"]["module_call_graph"][0]["signature"]
        protocol, tree = json.loads(signature["out_spec"])
        factory = {"default_factory_module": "absent", "default_factory_name": "f"}
        tree |= {"type": "collections.defaultdict", "context": factory | {"dict_context": [0, 1]}}
        signature["out_spec"] = json.dumps([protocol, tree])
        return json.dumps(graph).encode()

    assert load(edited(saved[1], GRAPH, with_a_factory)).call_spec.out_spec.num_leaves == 2


def flipped(data, inside):
    at = data.index(inside)
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_another_kind_of_file_is_called_what_it_is(saved):
    model, data = saved[0], saved[1].read_bytes()
    state = collections.OrderedDict(model.state_dict())
    torch.save(state, "new.pt")
    torch.save(state, "old.bin", _use_new_zipfile_serialization=False)
    torch.jit.save(torch.jit.script(torch.nn.ReLU()), "script.pth")
    zipfile.ZipFile("other.pt2", "w").close()
    for name, contents in {
        "cut.pt2": data[: len(data) // 2],
        "flipped.pt2": flipped(data, model.first.bias.detach().numpy().tobytes()),
        "empty.pt2": b"",
        "text.pt2": b"module {}",
        "pointer.pt2": b"version https://git-lfs.github.com/spec/v1",
        "model.safetensors": b"",
    }.items():
        Path(name).write_bytes(contents)
    for name, message in {
        "new.pt": "it is a checkpoint",
        "old.bin": "it is a checkpoint",
        "script.pth": "it is TorchScript",
        "other.pt2": "no exported program",
        "cut.pt2": "its end is missing",
        "flipped.pt2": "is damaged: Bad CRC",
        "empty.pt2": "it is empty",
        "text.pt2": "torch.export.save did not write it",
        "pointer.pt2": "pointer of Git LFS",
        "model.safetensors": "holds only weights",
        "absent.pt2": "No such file",
    }.items():
        with pytest.raises(tilewright.Error, match=f"{name}.* {message}"):
            tilewright.compile(name)
    with pytest.raises(tilewright.Error, match=r"torch\.export\.export\(model"):
        tilewright.compile(model)


def test_without_pytorch_the_error_says_what_to_install(saved):
    script = "import sys, tilewright; sys.modules['torch'] = None; tilewright.compile(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", script, saved[1]], capture_output=True, text=True)
    assert "PyTorch is needed to read" in done.stderr and "tilewright[torch]" in done.stderr
