"""LLVM's part of making device code. This file is the program of a child process.

LLVM ends its process on much that a user can write, such as an instruction that the chip lacks.
It imports nothing of the package, so that it starts quickly.
"""

from __future__ import annotations

import os
import pickle
import sys
from contextlib import suppress
from typing import Any


def _linked(llvm: Any, job: dict[str, Any], layout: str, context: Any) -> Any:
    """The module with its libraries, of which nothing stays public."""
    if isinstance(job["text"], bytes):
        module = llvm.parse_bitcode(job["text"], context)
    else:
        head = f'target datalayout = "{layout}"\ntarget triple = "{job["triple"]}"\n'
        module = llvm.parse_assembly(head + job["text"], context)
    module.verify()

    def defined() -> list[Any]:
        values = (*module.functions, *module.global_variables)
        return [v for v in values if not v.is_declaration and not v.name.startswith("llvm.")]

    own = {value.name for value in defined()}
    for data in job["libraries"]:
        is_text = not data.startswith((b"BC", b"\xde\xc0"))
        library = (
            llvm.parse_assembly(data.decode(), context)
            if is_text
            else llvm.parse_bitcode(data, context)
        )
        library.triple, library.data_layout = job["triple"], layout
        module.link_in(library)
    for value in defined() if job["libraries"] else ():
        if value.name not in own:
            value.visibility, value.linkage = "default", "internal"
    return module


def _optimise(llvm: Any, module: Any, machine: Any, level: int) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    pruning = llvm.create_new_module_pass_manager()
    pruning.add_global_dead_code_eliminate_pass()
    pruning.run(module, builder)
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)


def _compile(llvm: Any, job: dict[str, Any]) -> dict[str, Any]:
    llvm.set_option("tilewright", f"-nvptx-short-ptr={int(job['short_pointers'])}")
    target = llvm.Target.from_triple(job["triple"])
    machine = target.create_target_machine(
        job["chip"], job["features"], job["level"], "pic", "small"
    )
    with llvm.create_context() as context:
        with _linked(llvm, job, str(machine.target_data), context) as module:
            _optimise(llvm, module, machine, job["level"])
            names = (function.name for function in module.functions if function.is_declaration)
            made: dict[str, Any] = {"undefined": [n for n in names if not n.startswith("llvm.")]}
            emitters = {
                "bitcode": lambda copy: copy.as_bitcode(),
                "assembly": lambda copy: machine.emit_assembly(copy).encode(),
                "object": machine.emit_object,
            }
            for kind in job["wanted"]:
                with module.clone() as copy:  # emitting changes a module
                    made[kind] = bytes(emitters[kind](copy))
            return made


def _serve() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[:] = pickle.load(requests)
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    while True:
        job = pickle.load(requests)
        try:
            reply = _compile(llvm, job)
        except (RuntimeError, ValueError) as error:
            reply = {"error": str(error)}
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        _serve()
