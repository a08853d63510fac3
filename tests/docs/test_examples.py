"""The manual's examples run, and print what it says that they print."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import outside, pages
from support.commands import tilewright

from tilewright.cli.main import main

BLOCKS = [block for page in pages.PAGES for block in pages.blocks(page)]
SET_UP = ("pip ", "make ", "git ", "cd ", "python -m venv ", "pytest", ".ci/run")


def provide(*names):
    """Makes the tool callable by its first name."""
    return lambda: Path("bin", names[0]).symlink_to(outside.tool(*names[::-1]))


NEEDS = {
    None: lambda: None,
    "a C compiler": provide("cc"),
    "a Hugging Face model": provide("cc"),
    "JAX": lambda: outside.module("jax"),
    "the onnx extra": lambda: outside.module("onnx"),
    "mlir-opt": provide("mlir-opt", "mlir-opt-22"),
    "the mpi extra": lambda: outside.module("mpi4py"),
    "the cuda extra": lambda: outside.module("nvidia.cuda_nvcc"),
    "x86-64": lambda: platform.machine() == "x86_64" or pytest.skip("the example is for x86-64"),
}
BEYOND_TESTS = ("a GPU", "a large model", "a cluster", "a quiet machine")
MODEL = "a Hugging Face model"  # these blocks build on each other, so they make one test


def enter(folder, monkeypatch, block):
    """A folder that stands for the checkout, with the files that the page shows."""
    for name in ("examples", "benchmarks/workloads"):
        shutil.copytree(outside.ROOT / name, folder / name)
    shutil.copy(outside.ROOT / "benchmarks/sharded_mlp.mlir", folder / "benchmarks")
    for shown in pages.blocks(block.page):
        if name := shown.marks.get("file"):
            (folder / name).write_text(shown.code, "utf-8")
    (folder / "bin").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}:{Path(sys.executable).parent}", os.pathsep)
    NEEDS[block.marks.get("needs")]()


def is_run(block, *languages):
    return block.language in languages and block.marks.get("needs") not in (*BEYOND_TESTS, MODEL)


def assert_shows(output, shown):
    """`...` stands for any text."""
    pattern = ".*".join(map(re.escape, re.split(r"(?m)^\.\.\.\n|\.\.\.", shown)))
    trimmed = re.sub(r"(?m) +$", "", output)
    assert re.fullmatch(pattern, trimmed, re.DOTALL), f"it printed:\n{output}"


def commands(block):
    """Each command, with what the page shows of its output."""
    code = block.code.replace("\\\n", "")
    if block.language == "console":
        return [part.partition("\n")[::2] for part in re.split(r"(?m)^\$ ", code)[1:]]
    return [(line, "...") for line in code.splitlines() if shlex.split(line, comments=True)]


def our_arguments(command):
    """Those of a lone `tilewright` command, else None."""
    name, *words = shlex.split(command, comments=True)
    prefix = {"tilewright": [], "tilewright-opt": ["opt"]}.get(name)
    return None if prefix is None or {"|", "&&", ">"} & {*words} else [*prefix, *words]


def run(command):
    """In this process where that is the same, since starting one costs more than most commands."""
    arguments = our_arguments(command)
    if arguments is not None and "--ranks" not in arguments:
        result = tilewright(*arguments)
        return result.exit_code, result.output
    shell = ["bash", "-o", "pipefail", "-c", f"exec 2>&1; {command}"]
    result = subprocess.run(shell, capture_output=True, text=True, timeout=300)
    return result.returncode, result.stdout


@pytest.mark.parametrize("block", [b for b in BLOCKS if is_run(b, "sh", "console")], ids=str)
def test_commands(block, tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch, block)
    check_commands(block)


def check_commands(block):
    """Gives what the last one printed."""
    output = ""
    for command, shown in commands(block):
        if not command.startswith(SET_UP):
            status, output = run(command)
            assert status == int("error: " in shown), output
            assert_shows(output, shown)
    return output


def scripts():
    """The Python blocks of a page that have the same needs make one script."""
    found = {}
    for block in BLOCKS:
        if is_run(block, "python") and "from" not in block.marks:
            found.setdefault((block.page, block.marks.get("needs")), []).append(block)
    return found.values()


@pytest.mark.parametrize("blocks", scripts(), ids=lambda blocks: str(blocks[0]))
def test_python(blocks, tmp_path, monkeypatch):
    """In a process of its own, since an example may add to the compiler's tables."""
    enter(tmp_path, monkeypatch, blocks[0])
    script = ""
    for block in blocks:  # lines keep their numbers, for tracebacks
        script += "\n" * (block.line - 1 - script.count("\n")) + block.code
    Path("example.py").write_text(script, "utf-8")
    result = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    if shown := re.findall(r"# > ?(.*\n)", script):
        assert_shows(result.stdout, "".join(shown))


def test_a_model_goes_to_c(tmp_path, monkeypatch, capsys):
    """A folder with the model's name stands for it. It has one layer, with random weights."""
    torch, transformers = outside.module("torch"), outside.module("transformers")
    blocks = [block for block in BLOCKS if block.marks.get("needs") == MODEL]
    enter(tmp_path, monkeypatch, blocks[0])
    name = re.search(r'name = "(.*)"', blocks[0].code)[1]
    known = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]"}
    known |= {7592: "hello", 2088: "world"}
    words = {known.get(n, f"word{n}"): n for n in range(7600)}
    transformers.BertTokenizer(words).save_pretrained(name)
    torch.manual_seed(0)
    sizes = {"hidden_size": 384, "intermediate_size": 64, "num_hidden_layers": 1}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).eval()
    model.save_pretrained(name)
    for block in blocks:
        if block.language == "python":
            exec(compile(block.code, str(block), "exec"), {})
            assert_shows(capsys.readouterr().out, "".join(re.findall(r"# > ?(.*\n)", block.code)))
        else:
            output = check_commands(block)
    expected = model(torch.tensor([[101, 7592, 2088, 102]])).last_hidden_state[0].mean(0)[:4]
    assert list(map(float, output.split()[-4:])) == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    "block", [b for b in BLOCKS if b.marks.get("needs") in BEYOND_TESTS], ids=str
)
def test_what_cannot_run_here_is_well_formed(block):
    if block.language == "python":
        compile(block.code, str(block), "exec")
        return
    for command, _ in commands(block):
        if arguments := our_arguments(re.sub(r"^(mpiexec|srun) .*? (?=tilewright)", "", command)):
            main.get_command(None, arguments[0]).make_context(arguments[0], arguments[1:])


@pytest.mark.parametrize("block", [b for b in BLOCKS if "from" in b.marks], ids=str)
def test_excerpts_are_in_their_files(block):
    lines = [line.strip() for line in (outside.ROOT / block.marks["from"]).read_text().splitlines()]
    assert [x for x in block.code.splitlines() if x.strip() not in [*lines, ""]] == []
