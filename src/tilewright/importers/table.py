"""The importers, and how a file or an object finds its own without loading any framework."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import IO

from tilewright.errors import ArgumentError, install_advice
from tilewright.importers.imported import Imported


@dataclass(frozen=True)
class ModelImporter:
    """Its classes and functions are given by name, and loaded only when they are needed."""

    model: str  # the class that it takes
    convert: str  # takes the model, and gives an `Imported`

    def import_model(self, model: object) -> Imported:
        imported: Imported = resolve_name(self.convert)(model)
        return imported


@dataclass(frozen=True)
class Importer(ModelImporter):
    """One whose models are also saved as files."""

    framework: str
    extra: str  # which is also the package that it needs
    suffix: str
    magics: tuple[bytes, ...]  # a file that starts so is the framework's, whatever its name
    load: str  # takes an open file and its name, and gives a model

    def import_file(self, stream: IO[bytes], file: str) -> Imported:
        if find_spec(self.extra) is None:
            advice = install_advice(self.extra)
            raise ArgumentError(f"{self.framework} is needed to read {file}; {advice}")
        return self.import_model(resolve_name(self.load)(stream, file))


IMPORTERS = (
    Importer(
        framework="PyTorch",
        extra="torch",
        suffix=".pt2",
        magics=(b"PK\x03\x04", b"\x80\x02\x8a\x0a"),  # a zip archive; torch.save's old format
        load="tilewright.importers.pytorch.archives:load",
        model="torch.export.exported_program.ExportedProgram",
        convert="tilewright.importers.pytorch.exported:import_program",
    ),
    Importer(
        framework="ONNX",
        extra="onnx",
        suffix=".onnx",
        magics=(b"\x08",),  # the tag of its first field
        load="tilewright.importers.onnx.files:load",
        model="onnx.onnx_ml_pb2.ModelProto",
        convert="tilewright.importers.onnx.models:import_model",
    ),
)

_MODEL_IMPORTERS = (
    *IMPORTERS,
    ModelImporter("jax._src.stages.Lowered", "tilewright.importers.jax:import_lowered"),
    ModelImporter("jax._src.export._export.Exported", "tilewright.importers.jax:import_exported"),
)

_NOT_YET_MODELS = {
    **dict.fromkeys(
        ("jaxlib._jax.PjitFunction", "jax._src.stages.Traced", "jax._src.stages.Compiled"),
        "give tilewright.compile the result of jax.jit(function).lower(*arguments)",
    ),
    "torch.nn.modules.module.Module": (
        "a torch.nn.Module has no graph yet; give tilewright.compile the result of "
        "torch.export.export(model, example_inputs), or use "
        'torch.compile(model, backend="tilewright")'
    ),
}


def importer_of_file(file: str, start: bytes) -> Importer | None:
    """`start` is its first bytes."""
    found = (x for x in IMPORTERS if file.lower().endswith(x.suffix) or start.startswith(x.magics))
    return next(found, None)


def importer_of_model(model: object) -> ModelImporter:
    classes = [f"{each.__module__}.{each.__qualname__}" for each in type(model).__mro__]
    for importer in _MODEL_IMPORTERS:
        if importer.model in classes:
            return importer
    for name in filter(_NOT_YET_MODELS.__contains__, classes):
        raise ArgumentError(_NOT_YET_MODELS[name])
    kinds = ", ".join(importer.model.rpartition(".")[2] for importer in _MODEL_IMPORTERS)
    raise ArgumentError(
        f"source must be a path or MLIR text, or a model ({kinds}), not {type(model).__name__}"
    )
