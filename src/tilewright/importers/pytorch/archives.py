"""Loads a .pt2 file, without running anything that it holds.

`torch.export.load` unpickles weights and example inputs, loads compiled libraries, imports the
modules that the file names, and evaluates its sizes and names as Python. So we read the archive
ourselves: weights as plain bytes, and the graph only after `screening` has checked its text.
"""

from __future__ import annotations

import io
import json
import math
import sys
import zlib
from typing import IO, Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import torch
from torch._export.serde import schema, serialize

from tilewright.errors import ArgumentError, Error
from tilewright.files import PIECE
from tilewright.importers.pytorch.guards import restore_guards
from tilewright.importers.pytorch.screening import RefusedError, screened

_EXPORT = "save the model with torch.export.save(torch.export.export(model, example_inputs), FILE)"
_CHECKPOINT = f"it is a checkpoint from torch.save, which has weights but no graph; {_EXPORT}"
_SAVE_AGAIN = "if you trust the file, load it with torch.export.load and save it again"
_OTHER_KINDS = {  # by a member that gives each away
    "constants.pkl": f"it is TorchScript; {_EXPORT}",
    "data.pkl": _CHECKPOINT,
    "serialized_exported_program.json": f"an older PyTorch has saved it; {_SAVE_AGAIN}",
}


def load(stream: IO[bytes], file: str) -> torch.export.ExportedProgram:
    """Its tensors are on the CPU, and its inputs and outputs are in plain tuples and dicts."""
    try:
        with ZipFile(_whole_archive(stream)) as archive:
            return _Archive(archive).program()
    except RefusedError as error:
        raise ArgumentError(f"cannot read {file}: {error}") from None
    except (BadZipFile, EOFError, zlib.error) as error:
        raise ArgumentError(f"{file} is damaged: {error}") from None
    except (Error, OSError):
        raise
    except MemoryError:
        raise ArgumentError(f"cannot read {file}: out of memory") from None
    except Exception as error:  # PyTorch's reader has no exception of its own for a bad file
        cause = error.__cause__ or error
        reason = f"{type(cause).__name__}: {cause}".partition("\n")[0][:300]
        raise ArgumentError(
            f"{file} is damaged, or PyTorch {torch.__version__} cannot read it: {reason}"
        ) from error


def _whole_archive(stream: IO[bytes]) -> IO[bytes]:
    stream = stream if stream.seekable() else io.BytesIO(stream.read())
    start = stream.read(64)
    if start.startswith(b"\x80"):
        raise RefusedError(_CHECKPOINT)
    if start.startswith(b"version https://git-lfs"):
        raise RefusedError("it is only a pointer of Git LFS; fetch the file with `git lfs pull`")
    if not start.startswith(b"PK"):
        raise RefusedError("torch.export.save did not write it" if start else "it is empty")
    if not is_zipfile(stream):
        raise BadZipFile("its end is missing, as after a copy or a download that stopped")
    return stream


class _Archive:
    def __init__(self, archive: ZipFile):
        self._archive = archive
        self._members = {name.split("/", 1)[-1]: name for name in archive.namelist()}
        self._storages: dict[str, torch.Tensor] = {}  # tied weights share one

    def program(self) -> torch.export.ExportedProgram:
        name = self._model_name()
        if self._read("byteorder") != sys.byteorder.encode():
            raise RefusedError("it was saved on a machine of the other byte order")
        graph = json.loads(self._read(f"models/{name}.json"), object_hook=screened)
        program = serialize._dict_to_dataclass(schema.ExportedProgram, graph)
        weights, constants = self._tensors("weights", name), self._tensors("constants", name)
        # Without example inputs, PyTorch never runs the text of the guards.
        loaded = serialize.ExportedProgramDeserializer().deserialize(program, weights, constants)
        restore_guards(loaded)
        return loaded

    def _model_name(self) -> str:
        for member, reason in _OTHER_KINDS.items():
            if member in self._members:
                raise RefusedError(reason)
        graphs = (each for each in self._members if each.startswith("models/"))
        names = [each.removeprefix("models/").removesuffix(".json") for each in graphs]
        if not names:
            raise RefusedError(f"it is an archive with no exported program in it; {_EXPORT}")
        if len(names) > 1 and "model" not in names:
            raise RefusedError(
                f"it holds several programs ({', '.join(names)}); save one by itself"
            )
        return "model" if "model" in names else names[0]

    def _member(self, path: str) -> str:
        if path not in self._members:
            raise BadZipFile(f"it lacks {path}")
        return self._members[path]

    def _read(self, path: str) -> bytes:
        return self._archive.read(self._member(path))

    def _tensors(self, kind: str, model: str) -> dict[str, torch.Tensor]:
        if f"data/{kind}/{model}.pt" in self._members:
            raise RefusedError(f"an older PyTorch has pickled its {kind}; {_SAVE_AGAIN}")
        listed = json.loads(self._read(f"data/{kind}/{model}_{kind}_config.json"))["config"]
        return {name: self._tensor(f"data/{kind}", name, each) for name, each in listed.items()}

    def _tensor(self, folder: str, name: str, entry: dict[str, Any]) -> torch.Tensor:
        screened({"parameter_name": name})
        if entry["use_pickle"]:
            raise RefusedError(
                f"{name!r} is a pickled object, such as a tensor subclass, and unpickling can run "
                "any code; if you trust the file, give tilewright.compile the result of "
                "torch.export.load"
            )
        meta = serialize._dict_to_dataclass(schema.TensorMeta, entry["tensor_meta"])
        sizes, storage = serialize.deserialize_size(meta.sizes), self._storage(folder, entry)
        dtype = serialize.deserialize_scalar_type(meta.dtype)
        if not math.prod(sizes):
            tensor = torch.empty(sizes, dtype=dtype)
        elif not storage.numel():  # a fake or a meta tensor, of which the file cannot show ties
            tensor = torch.empty(sizes, dtype=dtype)
            tensor.untyped_storage().resize_(0)
        else:
            offset = serialize.deserialize_storage_offset(meta.storage_offset)
            strides = serialize.deserialize_stride(meta.strides)
            tensor = storage.view(dtype).as_strided(sizes, strides, offset)
        return torch.nn.Parameter(tensor, meta.requires_grad) if entry["is_param"] else tensor

    def _storage(self, folder: str, entry: dict[str, Any]) -> torch.Tensor:
        """Its bytes. They are read and not mapped, so that their checksum is tested."""
        member = self._member(f"{folder}/{entry['path_name']}")
        if member not in self._storages:
            storage = torch.empty(self._archive.getinfo(member).file_size, dtype=torch.uint8)
            room = storage.numpy().data
            with self._archive.open(member) as stream:
                for start in range(0, len(room), PIECE):
                    room[start : start + PIECE] = stream.read(PIECE)
            self._storages[member] = storage
        return self._storages[member]
