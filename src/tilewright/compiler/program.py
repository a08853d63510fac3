"""The public face of the compiler: `compile`, and the programs and functions that it gives."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from tilewright.backends import backend_class, backend_for
from tilewright.backends.base import Compiler, Options
from tilewright.backends.function import Function
from tilewright.backends.shortage import naming_a_constant
from tilewright.compiler import outlines, reproducers
from tilewright.compiler.code import cached, function_code
from tilewright.compiler.module_source import ModuleSource
from tilewright.compiler.reading import read
from tilewright.compiler.source import Places, Source, TextSource
from tilewright.compiler.weights import Part, Weights
from tilewright.dialects import func
from tilewright.dialects.parameters import STAMP
from tilewright.errors import ArgumentError, Error
from tilewright.ir import Operation, symbols
from tilewright.ir.collector import collector_paused
from tilewright.ir.dtypes import Array
from tilewright.runtime import forks
from tilewright.runtime.parameters.matching import Beside, Given
from tilewright.runtime.turns import Turns
from tilewright.text.blobs import Blobs

if TYPE_CHECKING:
    from tilewright.compiler.quantising.summary import Conversion
    from tilewright.sharding.cluster import Cluster

T = TypeVar("T")


def compile(
    source: object,
    target: str = "cpu",
    chip: str | None = None,
    threads: int | None = None,
    comm: object = None,
    parameters: Given = None,
    cluster: Cluster | None = None,
    shardings: Mapping[str, Sequence[Sequence[int]]] | None = None,
) -> Program:
    """Read and verify a program. Each function is compiled when it is first asked for.

    `source` is a path, MLIR text, an `onnx.ModelProto`, a `torch.export.ExportedProgram`, or JAX's
    `Lowered` or `Exported`; a one-line string that ends in `.mlir`, `.onnx` or `.pt2` is a path.
    `target` is "cpu", "interpreter", "cuda" or "cuda-emulator". `chip` is an LLVM CPU name or an
    `sm_` name, by default this machine's. `threads` is by default the number of usable cores.

    With `comm`, an mpi4py communicator, the program runs split among its ranks: as its annotations
    say, and otherwise as is predicted to be fastest on `cluster`. `shardings` maps patterns of
    parameters' names to their `split_axes`. Ranks on one machine share its cores. Every rank must
    compile the program, and then make the same calls in the same order. A program with
    parameters is planned at once, so that each rank reads only its own parts.

    `parameters` has the weights that the program names: a .safetensors file, a list of them (each
    may be "SCOPE=FILE"), or a mapping from names to arrays. By default it is the .safetensors file
    beside the source. Later changes to those files and arrays do not reach the program.
    """
    options = Options(target, chip, threads)
    if cluster is not None or shardings is not None:
        from tilewright.sharding.cluster import Cluster, patterns_of

        if not isinstance(cluster, Cluster | None):
            raise ArgumentError(f"cluster must be a tilewright.Cluster, not {cluster!r}")
        patterns = () if shardings is None else patterns_of(shardings)
        options = replace(options, cluster=cluster, patterns=patterns)
    if comm is not None:
        from tilewright.runtime.mpi.communicator import MpiCommunicator

        backend_class(target).require_ranks(target)
        options = replace(options, comm=MpiCommunicator(comm))
    return Program(read(source), options, parameters)


def compile_module(
    module: Operation, options: Options, name: str = "<module>", parameters: Given = None
) -> Program:
    """A program from IR that has no text. It takes `module` over. Messages call it `name`."""
    return Program(ModuleSource(module, name), options, parameters)


class UnknownFunctionError(ArgumentError, KeyError):
    """Also a KeyError, as a mapping must raise."""


def unknown_function(file: str, name: str, known: Iterable[str]) -> UnknownFunctionError:
    choices = ", ".join(known) or "none"
    return UnknownFunctionError(f"{file} has no public function '{name}'; it has: {choices}")


class Program(Mapping[str, Function]):
    """The public functions of one module, by name. Made by `compile`."""

    def __init__(self, source: Source, options: Options, parameters: Given = None):
        self.__setstate__(_Instance(source, options, parameters))

    def __getitem__(self, name: str) -> Function:
        if name not in self:
            raise unknown_function(self._instance.source.file, name, self)
        if name not in self._functions:
            self._functions[name] = self._instance.function(name)
        return self._functions[name]

    def save(self, path: str | os.PathLike[str], weights: str | None = None) -> Conversion | None:
        """Write the program as MLIR, and its weights to a .safetensors file beside that.

        Globals are saved as they are now, so the saved program goes on from where this one is.

        With `weights`, which is "bf16", "int8" or "int4", the saved program has its large matrices
        in that type. The result then reports the sizes and the error; print it to see them.
        """
        return self._instance.save(path, weights)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._instance.definitions

    def __iter__(self) -> Iterator[str]:
        return iter(self._instance.definitions)

    def __len__(self) -> int:
        return len(self._instance.definitions)

    def __repr__(self) -> str:
        return f"<tilewright.Program {self._instance.source.file}: {', '.join(self)}>"

    def __getstate__(self) -> _Instance:
        return self._instance

    def __setstate__(self, instance: _Instance) -> None:
        self._instance = instance
        self._functions: dict[str, Function] = {}

    __eq__ = object.__eq__
    __hash__ = object.__hash__


class _Instance:
    """What a program and its functions share: the module, and its globals' values.

    It does not keep its functions alive, so that their memory needs no garbage collection.
    """

    def __init__(self, source: Source, options: Options, parameters: Given = None):
        self.source, self._options = source, options
        self._functions = weakref.WeakValueDictionary[str, Function]()
        self._lock = threading.Lock()
        self.compiling("compile()", partial(self._open, parameters))

    def _open(self, parameters: Given) -> None:
        source, options = self.source, self._options
        is_enough = backend_class(options.target).loads_outlines
        stored = outlines.load(source) if is_enough else None
        outline = stored or outlines.Outline.of(source.parse())
        self.module = cache(lambda: outlines.whole_module(source) if stored else outline.module)
        self._turns = Turns(outline.accesses)
        backend, self._ranks = backend_for(options), None
        extracted: Callable[[str], Operation] = partial(_extracted, self.module)
        if options.rank_count:
            from tilewright.compiler.distributed import Ranks

            self._ranks = Ranks(source, outline, self.module, backend, partial(Program, source))
            extracted = self._ranks.program_of
        parts = self._ranks.parts if self._ranks and backend.makes_code else None
        self.weights = weights = _weights(source, outline, parameters, backend.binding_chip, parts)
        code = partial(function_code, source, extracted, backend, weights)
        compiler = Compiler(code, cached, compile_module, weights.parameter, self.module)
        if self._ranks:
            compiler = replace(compiler, boxes=self._ranks.boxes)
        self._loaded = backend.load(outline.module, compiler)
        self.definitions = public_functions(outline.module)  # they may have no ops
        if is_enough and not stored:
            outlines.store(source, outline)

    def function(self, name: str) -> Function:
        return self.compiling(f"compiling @{name}", partial(self._function, name))

    def _function(self, name: str) -> Function:
        with self._lock, naming_a_constant(self.module, [name]):
            if (function := self._functions.get(name)) is None:
                self._functions[name] = function = self._load(self.definitions[name])
                function._pickled = _unpickled_function, (self, name)
                self.weights.snapshot.rest()  # some have been copied, to globals or to a device
        return function

    def _load(self, definition: Operation) -> Function:
        if self._ranks is None:
            return self._loaded.function(definition, self._turns, self.source.quoted)
        return self._ranks.function(definition, self._loaded, self._turns)

    def compiling(self, action: str, work: Callable[[], T]) -> T:
        try:
            return forks.postponed_for(collector_paused()(work))
        except Error as error:
            raise self.source.quoted(error) from None
        except Exception as error:
            found = reproducers.explained(error, f"{action} with {self._options}", self.source)
            raise found from found.__cause__

    def save(self, path: str | os.PathLike[str], format: str | None) -> Conversion | None:
        from tilewright.compiler import saving

        if self._ranks and self._ranks.keeps_values:
            raise ArgumentError(
                f"{self.source.file} is compiled for ranks, each with its own globals and weights, "
                "so it cannot be saved; save one that is compiled without `comm`"
            )
        with self.source.quoting():
            state = self._turns.reading(self._loaded.globals.saved)
            conversion = saving.save(self.source.parse(), self.weights, state, path, format)
        self.weights.snapshot.rest()
        return conversion

    def __reduce__(self) -> tuple[object, ...]:
        source, options = self.source, self._options
        if options.rank_count:
            raise ArgumentError(
                f"{source.file} is compiled for ranks, so it cannot be pickled or copied; "
                "call tilewright.compile on each rank"
            )
        with source.quoting():
            values = self._turns.reading(self._loaded.globals.saved)
        settings = {"target": options.target, "chip": options.chip, "threads": options.threads}
        text, blobs, places = source.stored()
        parameters = self.weights.snapshot.arrays
        return _unpickled, (text, source.file, dict(blobs), settings, values, places, parameters)


def weights_of(source: Source, module: Operation, given: Given) -> Weights:
    """The values of the module's parameters. `bound` gives any chip's code its arrays from them."""
    return _weights(source, outlines.Outline.of(module), given, None)


def _extracted(module: Callable[[], Operation], name: str) -> Operation:
    from tilewright.passes.extract import extract_function

    return extract_function(module(), name)


def _weights(
    source: Source,
    outline: outlines.Outline,
    given: Given,
    chip: str | None,
    parts: Callable[[], Mapping[tuple[str, str], Part]] | None = None,
) -> Weights:
    given, source.carried = source.carried if given is None else given, None
    path = source.default_parameters
    beside = Beside(path, outline.module.attributes.get(STAMP)) if path else None
    return Weights(outline.uses, given, beside, _compile_step, chip, parts)


def _compile_step(text: str, options: Options) -> Function:
    return Program(TextSource(text, "<weights>"), options)["main"]


def public_functions(module: Operation) -> dict[str, Operation]:
    return {name: op for name, op in func.functions(module).items() if symbols.is_public(op)}


# Pickles name the next two functions and Program, and hold only plain data besides.


def _unpickled(
    text: str,
    file: str,
    blobs: Blobs,
    settings: dict[str, Any],
    values: dict[str, Array],
    places: Places | None = None,
    parameters: Given = None,
) -> _Instance:
    if places is None:
        source: Source = TextSource(text, file, blobs)
    else:
        source = ModuleSource.restored(text, file, blobs, places)
    instance = _Instance(source, Options(**settings), parameters)
    instance.compiling("unpickling", partial(instance._loaded.globals.restore, values))
    return instance


def _unpickled_function(instance: _Instance, name: str) -> Function:
    return instance.function(name)


def definition_of(program: Program, name: str) -> Operation:
    """A public function's IR, without compiling it."""
    return func.functions(program._instance.module())[name]


def signature_of(program: Program, name: str) -> Operation:
    """The same, but its body may be empty, so that a program in the cache need not be parsed."""
    return program._instance.definitions[name]
