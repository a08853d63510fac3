"""What a user gives as a program, as a `Source`: MLIR, or a model that an importer takes."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

from tilewright import files
from tilewright.compiler import reproducers
from tilewright.compiler.module_source import ModuleSource
from tilewright.compiler.source import Source, quoting_python, weights_beside
from tilewright.errors import ArgumentError, Error
from tilewright.importers.imported import Imported
from tilewright.importers.table import IMPORTERS, importer_of_file, importer_of_model

# Those of checkpoints are here so that such a file gets an error that says what it is.
_SUFFIXES = (".mlir", *(each.suffix for each in IMPORTERS), ".pt", ".pth", ".bin", ".safetensors")


def read(given: object) -> Source:
    if isinstance(given, str) and ("\n" in given or not given.lower().endswith(_SUFFIXES)):
        return Source.of_pieces(files.string_pieces(given), "<string>")
    if isinstance(given, str | os.PathLike):
        return read_file(given)
    importer = importer_of_model(given)
    return _imported(partial(importer.import_model, given), f"<{type(given).__name__}>")


def read_file(path: str | os.PathLike[str]) -> Source:
    with files.reader(path) as stream:
        file = files.argument_text(path)
        if file.endswith(".safetensors"):
            raise ArgumentError(f"{file} holds only weights; give the .mlir file that names them")
        if importer := importer_of_file(file, stream.peek()):
            return _imported(partial(importer.import_file, stream, file), file)
        source = Source.of_stream(stream, file)
    source.default_parameters = weights_beside(path)
    return source


def _imported(work: Callable[[], Imported], file: str) -> Source:
    try:
        imported = work()
    except Error as error:
        raise quoting_python(error) from error.__cause__
    except OSError:
        raise
    except Exception as error:
        found = reproducers.explained(error, f"importing {file}", None)
        raise found from found.__cause__
    source = ModuleSource(imported.module, file)
    source.carried = imported.parameters
    return source
