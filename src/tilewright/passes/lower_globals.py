"""Gives the globals of util and ml_program the forms that compiled code has.

One that nothing stores to becomes a constant, and any other a `memref.global`. The initializers
become a function, which a call from outside runs first if none has yet.
"""

from __future__ import annotations

from contextlib import suppress

from tilewright.build.emitter import Emitter
from tilewright.build.tensors import cast
from tilewright.dialects import func, global_access, global_values
from tilewright.dialects.global_values import GLOBALS, INITIALIZER, LOADS, STORES, storage_type
from tilewright.dialects.parameters import CONSTANT, STARTS_AS, Deferred
from tilewright.errors import UnsupportedError
from tilewright.ir import Block, Builder, Operation, Region, Value, symbols
from tilewright.ir.attributes import (
    UNIT,
    Attribute,
    IntegerAttr,
    SymbolRef,
    constant,
    retyped,
)
from tilewright.ir.types import (
    I1,
    FunctionType,
    MemRefType,
    TensorType,
)


def lower_globals(module: Operation) -> None:
    """Changes a whole module, since its functions share their globals.

    What cannot be compiled stays, to be refused only in the functions that use it.
    """
    initializers = [op for op in module.children() if op.name == INITIALIZER]
    reaching = global_access.accesses(module) if initializers else {}
    accesses: dict[Operation, list[Operation]] = {
        op: [] for op in module.children() if op.name in GLOBALS
    }
    with symbols.frozen_symbols():
        for op in module.walk():
            if op.name in LOADS + STORES:
                accesses.get(global_values.global_of(op), []).append(op)
    for definition, users in accesses.items():
        with suppress(UnsupportedError):
            if any(user.name in STORES for user in users):
                make_variable(definition, users)
            else:
                _make_constant(definition, users)
            definition.erase()
    if initializers:
        functions = (op for name, op in func.functions(module).items() if name in reaching)
        _run_first(module, initializers, list(filter(symbols.is_public, functions)))


def _make_constant(definition: Operation, loads: list[Operation]) -> None:
    if (value := global_values.initial_value(definition)) is None:
        storage_type(definition)
        value = constant(0, definition.attributes["type"])
    for load in loads:
        e = Emitter.before(load)
        if isinstance(value, IntegerAttr):
            result = e.const(value.value, value.type).value
        elif isinstance(value, Deferred):
            result = e.value(CONSTANT, [], value.tensor, value=value.retyped(value.tensor))
            if not isinstance(value.type, TensorType):
                result = e.value("tensor.extract", [result, []], value.type)
        else:
            result = e.value("arith.constant", [], value.type, value=value)
        is_tensor = isinstance(result.type, TensorType)
        load.replace_with([cast(e, result, load.result.shaped) if is_tensor else result])


def _define_memref(before: Operation, name: str, type: TensorType, value: Attribute) -> None:
    attributes: dict[str, Attribute] = {"sym_name": name, "sym_visibility": "private"}
    if isinstance(value, Deferred):
        attributes[STARTS_AS] = value.retyped(type)
    elif value is not None and value.type != type:  # a scalar, or a tensor with an encoding
        attributes["initial_value"] = retyped(value, type)
    else:
        attributes["initial_value"] = value or UNIT
    attributes["type"] = MemRefType(type.shape, type.element)
    Builder.before(before).op("memref.global", attributes=attributes)


def _memref(b: Builder, name: str, type: TensorType) -> Value:
    return b.value(
        "memref.get_global", [], MemRefType(type.shape, type.element), name=SymbolRef(name)
    )


def make_variable(definition: Operation, accesses: list[Operation]) -> None:
    name, type = definition.attributes["sym_name"], storage_type(definition)
    is_tensor = isinstance(definition.attributes["type"], TensorType)
    _define_memref(definition, name, type, global_values.initial_value(definition))
    for op in accesses:
        b = Builder.before(op)
        buffer, results = _memref(b, name, type), []
        if op.name in LOADS and is_tensor:
            results = [
                cast(b, b.value("bufferization.to_tensor", [buffer], type), op.result.shaped)
            ]
        elif op.name in LOADS:
            results = [b.value("memref.load", [buffer], type.element)]
        elif is_tensor:
            operands = [cast(b, op["value"], type), buffer]
            b.op("bufferization.materialize_in_destination", operands, (), {"writable": UNIT})
        else:
            b.op("memref.store", [op["value"], buffer])
        op.replace_with(results)


def _unused_name(module: Operation, name: str) -> str:
    taken = symbols.symbol_table(module)
    while name in taken:
        name += "_"
    return name


def _add_procedure(module: Operation, like: Operation, body: Region) -> SymbolRef:
    name = _unused_name(module, "initialize")
    attributes = {"sym_name": name, "sym_visibility": "private"}
    b = Builder(module.body, location=like.location)
    b.op("util.func", (), (), {**attributes, "function_type": FunctionType((), ())}, [body])
    return SymbolRef(name)


def _run_first(module: Operation, initializers: list[Operation], entries: list[Operation]) -> None:
    first, name, type = initializers[0], _unused_name(module, "initialized"), TensorType((), I1)
    _define_memref(first, name, type, None)
    e = Emitter(Block(), location=first.location)
    flag = _memref(e, name, type)
    for _ in e.when(~e.make("memref.load", [flag], I1)):
        for op in initializers:
            e.op(
                "util.call",
                attributes={"callee": _add_procedure(module, op, op.regions[0].clone({}))},
            )
            op.erase()
        e.op("memref.store", [e.constant(1, I1), flag])
    e.op("util.return")
    once = _add_procedure(module, first, Region(e.block))
    for function in entries:
        _redirect_calls(module, function)
    for function in entries:
        start = Builder(function.body, function.body.first, function.location)
        start.op("util.call", attributes={"callee": once})


def _redirect_calls(module: Operation, function: Operation) -> None:
    """Calls from inside go to a private twin, so that an initializer can make them too."""
    own = SymbolRef(function.attributes["sym_name"])
    if calls := [op for op in module.walk() if op.attributes.get("callee") == own]:
        name = _unused_name(module, own.name)
        for call in calls:
            call.attributes["callee"] = SymbolRef(name)
        twin = module.body.insert(function.clone({}))
        twin.attributes.update(sym_name=name, sym_visibility="private")
