"""`tilewright compile`: an object file and a C header."""

from __future__ import annotations

import os
from pathlib import Path

import click

from tilewright import files
from tilewright.cli.context import TEXT
from tilewright.cli.running import parameters_option, read_source
from tilewright.report import progress


@click.command()
@click.argument("file")
@click.option("-o", "--output", required=True, metavar="FILE", help="The object file to write.")
@click.option("--header", metavar="FILE", help="The header.  [default: the object's name, with .h]")
@click.option("--chip", metavar="NAME", help="An LLVM CPU name.  [default: this machine's]")
@click.option(
    "--function",
    "names",
    type=TEXT,
    metavar="NAME",
    multiple=True,
    help="May be repeated.  [default: every public function]",
)
@click.option("--prefix", metavar="NAME", help="Starts each C name.  [default: the object's name]")
@parameters_option()
def command(
    file: str,
    output: str,
    header: str | None,
    chip: str | None,
    names: tuple[str, ...],
    prefix: str | None,
    weights: tuple[str, ...] | None,
) -> None:
    """Compile ahead of time, for a C or C++ program.

    The object needs only libc, libm and pthreads.
    """
    from tilewright.backends.cpu.export import export, signatures
    from tilewright.compiler.pipeline import lower
    from tilewright.compiler.program import weights_of

    header = f"{os.path.splitext(output)[0]}.h" if header is None else header
    if "-" in (output, header):
        raise click.UsageError("the object and the header must be files")
    if len({os.path.realpath(path) for path in (file, output, header)}) < 3:
        raise click.UsageError("the program, the object and the header must be three files")
    prefix = signatures.default_prefix(Path(output).stem) if prefix is None else prefix
    source = read_source(file)
    with progress.ticking(f"compiling {source.file}"), source.quoting():
        bound = weights_of(source, module := source.parse(), weights)
        exported = export(module, source.file, names, prefix, chip, lower, bound)
    # Neither file is replaced until both are whole.
    with files.atomic_writer(output) as object_stream:
        object_stream.write(exported.object_code)
        object_stream.flush()
        files.write_text(header, exported.header)
