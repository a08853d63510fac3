"""The files that the benchmarks need. Each is made once, in a process of its own, and kept."""

import argparse
import runpy
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from comparison.processes import Process
from comparison.worker import Unfit
from generation import saved
from generation.settings import TOKENIZER, Settings

from decoding import ROOT
from tilewright.files import atomic_draft

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 2304
CHECKED = 40  # tokens of the text, after each of which eager PyTorch's logits are kept
GREEDY = 48  # tokens that it then generates
LLAMA_TYPES = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
TOPICS = ("objects", "execmodel", "naming", "types")


def text() -> str:
    """Parts of the language reference that comes with Python, on one line."""
    from pydoc_data.topics import topics

    return " ".join(word for name in TOPICS for word in topics[name].split())


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=SMOL, help="default %(default)s")
    parser.add_argument(
        "--cache",
        type=lambda name: Path(name).resolve(),
        default=platformdirs.user_cache_path("tilewright-benchmarks") / "decoding",
        help="the folder that keeps the models' files; default %(default)s",
    )


@dataclass(frozen=True)
class Files:
    root: Path
    model: str
    weights: str

    @cached_property
    def folder(self) -> Path:
        """Ours. The other types are converted from f32, which saves exporting again."""
        for weights in ("f32", self.weights):
            if not (found := saved.place(self.root, self.model, weights, CONTEXT)).exists():
                found = _apart(saved.obtain, self.root, self.model, weights, CONTEXT)
        return found

    @property
    def whole(self) -> "Files":
        return Files(self.root, self.model, "f32")

    @property
    def safetensors(self) -> Path:
        return (self.folder / saved.PROGRAM).with_suffix(".safetensors")

    def tokens(self) -> list[int]:
        """Of the text, as many as the cache holds."""
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.folder / TOKENIZER))
        return tokenizer.encode(text()).ids[: Settings.load(self.folder).context]

    def expected(self) -> Any:
        """Eager PyTorch's results on the values that our weights stand for."""
        return dict(np.load(self._kept(self.folder / "expected.npz", _write_expected)))

    def gguf(self) -> Path:
        name = f"{LLAMA_TYPES[self.weights]}.gguf"
        if self.weights != "f32":
            self.whole.gguf()
        return self._kept(self.whole.folder / name, _write_gguf)

    def llama_program(self) -> Path:
        path = self._kept(self.root / f"first-token-{version('llama-cpp-python')}", _build_program)
        path.chmod(0o755)
        return path

    def _kept(self, path: Path, write: Callable[["Files", Path], None]) -> Path:
        if not path.exists():
            print(f"writing {path}", file=sys.stderr)
            with atomic_draft(path) as draft:
                _apart(write, self, draft)
        return path


def _apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """So that PyTorch's threads and memory are gone afterwards."""
    with closing(Process(threads=1)) as process:
        process.ask(list, arguments)
        return process.ask(_applied, work)


def _applied(arguments: list[Any], work: Callable[..., Any]) -> Any:
    return work(*arguments)


def _write_expected(files: Files, path: Path) -> None:
    import torch
    from generation.original import Original

    model = Original(files.model, CONTEXT).model
    if files.weights != "f32":
        read = runpy.run_path(str(ROOT / "tests/support/quantised.py"))["dequantised"]
        for key, array in read(files.safetensors).items():
            if (own := model.state_dict().get(key.removeprefix("model."))) is not None:
                own.copy_(torch.from_numpy(array))
    tokens = torch.tensor([files.tokens()[:CHECKED]])
    with torch.no_grad(), path.open("wb") as stream:
        output = model(tokens, use_cache=True)
        cache = next(x for x in output.values() if hasattr(x, "layers"))
        size = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
        greedily = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": None}
        reply = model.generate(tokens, max_new_tokens=GREEDY, **greedily)[0, CHECKED:].numpy()
        logits = output.logits[0].numpy()
        np.savez(stream, logits=logits, reply=reply, cache_bytes_per_token=size // CHECKED)


def _write_gguf(files: Files, path: Path) -> None:
    from decoding import gguf_files

    if files.weights == "f32":
        from generation.original import Original

        gguf_files.write(Original(files.model, CONTEXT), path)
    else:
        gguf_files.quantise(files.whole.gguf(), path, files.weights)


def _build_program(_: Files, path: Path) -> None:
    """Against the library and the headers that llama-cpp-python built."""
    if not shutil.which("cc"):
        raise Unfit("there is no C compiler")
    site = distribution("llama-cpp-python").locate_file("")
    source, libraries = Path(__file__).with_name("first_token.c"), f"{site}/llama_cpp/lib"
    command = ["cc", "-O2", "-w", f"-I{site}/include", source, "-o", path, f"-L{libraries}"]
    subprocess.run([*command, "-lllama", f"-Wl,-rpath,{libraries}"], check=True)
