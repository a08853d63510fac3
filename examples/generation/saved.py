"""The folders that keep exported models: MLIR, safetensors, and what is needed to handle text."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import tilewright

WEIGHTS = ("f32", "bf16", "int8", "int4")
PROGRAM = "model.mlir"


def obtain(root: Path, model: str, weights: str, context: int, dtype: str = "f32") -> Path:
    """The folder for a model's name or folder. It is written if this is the first time."""
    if (found := place(root, model, weights, context, dtype)).exists():
        return found
    if (whole := place(root, model, dtype, context, dtype)).exists():
        return _written(found, lambda draft: _convert(whole, draft, weights))
    print(f"exporting {model}, which is done only once", file=sys.stderr)
    from generation.original import Original

    original = Original(model, context, dtype)  # which may download a newer revision

    def write(draft: Path) -> None:
        original.save_text(draft)
        _save(tilewright.compile(original.exported()), draft, None if weights == dtype else weights)

    return _written(place(root, model, weights, context, dtype), write)


def place(root: Path, model: str, weights: str, context: int, dtype: str = "f32") -> Path:
    if os.path.isdir(model):
        model = os.path.realpath(model)
        stamps = {x.name: x.stat() for x in Path(model).iterdir() if x.is_file()}
        version = repr(sorted((name, x.st_size, x.st_ctime_ns) for name, x in stamps.items()))
    else:
        version = _downloaded_revision(model)
    digest = hashlib.sha256(ascii((model, version)).encode()).hexdigest()
    types = weights if dtype == "f32" else f"{weights}-in-{dtype}"
    return root / f"{os.path.basename(model)[:40]}-{digest[:16]}-{types}-{context}"


def _downloaded_revision(model: str) -> str:
    """From the files of Hugging Face's cache, so that a start needs no network."""
    from huggingface_hub.constants import HF_HUB_CACHE

    reference = Path(HF_HUB_CACHE, f"models--{model.replace('/', '--')}", "refs", "main")
    return reference.read_text() if os.path.exists(reference) else ""


def _written(folder: Path, write: Callable[[Path], None]) -> Path:
    """It gets its name only once it is whole, so an export that was cut short is never used."""
    import shutil

    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_name(f".{folder.name}.draft")
    with filelock.FileLock(f"{draft}.lock"):
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)  # that of a process which was killed
            try:
                draft.mkdir()
                write(draft)
                for file in draft.iterdir():
                    with file.open("rb") as stream:
                        os.fsync(stream.fileno())
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    print(f"saved in {folder}", file=sys.stderr)
    return folder


def _convert(whole: Path, draft: Path, weights: str) -> None:
    for file in whole.glob("*.json"):
        (draft / file.name).write_bytes(file.read_bytes())
    _save(tilewright.compile(whole / PROGRAM), draft, weights)


def _save(program: "tilewright.Program", draft: Path, weights: str | None) -> None:
    if weights is None:
        program.save(draft / PROGRAM)
    else:
        print(program.save(draft / PROGRAM, weights=weights), file=sys.stderr)
