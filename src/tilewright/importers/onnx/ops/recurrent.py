"""LSTM, GRU and RNN, each direction as a loop over the sequence."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilewright.errors import UnsupportedError
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.applying import apply
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.ops.activations import ACTIVATIONS, clamped
from tilewright.importers.onnx.ops.control import repeat
from tilewright.importers.onnx.ops.shapes import piece, pieces
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor

Activation = Callable[[Tensor], Tensor]


def _activations(
    n: Node, names: Sequence[str], settings: Sequence[Iterator[float]], clip: float | None
) -> Iterator[Activation]:
    for name in names:
        if name.lower() not in ACTIVATIONS:
            raise UnsupportedError(f"the activation {name} is not supported")
        function, defaults = ACTIVATIONS[name.lower()]
        given = [next(each, default) for each, default in zip(settings, defaults)]

        def activate(
            x: Tensor, clips: bool = True, function: Any = function, given: Any = given
        ) -> Tensor:
            return apply(
                n,
                [x],
                x.dtype,
                lambda y: function(clamped(y, -clip, clip) if clip and clips else y, *given),
            )

        yield activate


@dataclass(frozen=True)
class _Cell:
    """The weights and the settings of one direction."""

    n: Node
    weights: Tensor  # for the last output, with the gates' along the rows
    bias: Tensor | None
    peepholes: Tensor | None
    functions: Sequence[Any]
    variant: int  # `input_forget` or `linear_before_reset`

    def gates(self, x: Tensor, count: int) -> list[Tensor]:
        return pieces(self.n, x, x.rank - 1, [self.weights.shape[1]] * count)

    def from_output(self, last: Tensor, first: int = 0, count: int | None = None) -> Any:
        n, size = self.n, self.weights.shape[1]
        rows = self.weights.shape[0] if count is None else size * count
        bias = self.bias and piece(n, self.bias, 0, size * first, rows)
        return n.op("Gemm", last, piece(n, self.weights, 0, size * first, rows), bias, transB=1)

    def rnn(self, given: Tensor, last: Tensor) -> list[Tensor]:
        return [self.functions[0](self.n.op("Add", given, self.from_output(last)))]

    def gru(self, given: Tensor, last: Tensor) -> list[Tensor]:
        op, (gate, activate) = self.n.op, self.functions
        keep, reset, new = self.gates(given, 3)
        own = self.gates(
            self.from_output(last, 0, 3 if self.variant else 2), 3 if self.variant else 2
        )
        keep, reset = gate(op("Add", keep, own[0])), gate(op("Add", reset, own[1]))
        rest = (
            op("Mul", reset, own[2])
            if self.variant
            else self.from_output(op("Mul", reset, last), 2, 1)
        )
        candidate = activate(op("Add", new, rest))
        return [op("Add", op("Mul", op("Sub", last, candidate), keep), candidate)]

    def lstm(self, given: Tensor, last: Tensor, memory: Tensor) -> list[Tensor]:
        op, (gate, activate, squash) = self.n.op, self.functions
        admit, show, forget, new = self.gates(op("Add", given, self.from_output(last)), 4)
        holes = self.gates(self.peepholes, 3) if self.peepholes else [None] * 3

        def opened(x: Tensor, hole: Tensor | None, seen: Tensor) -> Any:
            return gate(x if hole is None else op("Add", x, op("Mul", hole, seen)))

        admit = opened(admit, holes[0], memory)
        forget = op("Sub", 1, admit) if self.variant else opened(forget, holes[2], memory)
        memory = op("Add", op("Mul", forget, memory), op("Mul", admit, activate(new)))
        return [op("Mul", opened(show, holes[1], memory), squash(memory, clips=False)), memory]


def _direction(
    n: Node, step: Any, gates: Tensor, lengths: Tensor | None, state: Sequence[Tensor]
) -> list[Tensor]:
    """The last state, and then all outputs. Past its length, a sequence gives zeros."""

    def advance(number: Tensor, *before: Tensor) -> list[Tensor]:
        after = step(n.op("Gather", gates, number), *before)
        if lengths is None:
            return [*after, after[0]]
        goes_on = n.op("Less", number, n.reshape(lengths, [lengths.count, 1]))
        return [
            *(n.op("Where", goes_on, *pair) for pair in zip(after, before)),
            n.op("Where", goes_on, after[0], 0),
        ]

    *last, outputs = repeat(n, gates.shape[0], state, advance)
    if lengths is not None:  # as in ONNX Runtime, an empty sequence forgets its first state
        has_steps = n.op("Greater", n.reshape(lengths, [lengths.count, 1]), 0)
        last = [n.op("Where", has_steps, each, 0) for each in last]
    return [*last, outputs]


def _layer(
    step: Any,
    defaults: Sequence[str],
    n: Node,
    *inputs: Any,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
    hidden_size: int = 0,
) -> tuple[Tensor, ...]:
    dtype, working = inputs[0].dtype, numbers.working(inputs[0].dtype)
    x, w, r, b, lengths, *first = (
        each and n.cast(each, numbers.INT64 if k == 4 else working) for k, each in enumerate(inputs)
    )
    peepholes = first.pop() if len(first) == 3 else None
    x, *first = (
        n.op("Transpose", each, perm=(1, 0, 2)) if layout and each else each for each in (x, *first)
    )
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    settings = iter(activation_alpha), iter(activation_beta)
    functions = list(_activations(n, activations or [*defaults] * 2, settings, clip))
    found = []
    for way, is_backwards in enumerate(ways):

        def own(given: Tensor | None, way: int = way) -> Any:
            return given and n.op("Gather", given, Tensor.listing(n.scope, way, numbers.INT64))

        def turned(given: Tensor, is_backwards: bool = is_backwards) -> Any:
            if is_backwards and lengths is None:
                return piece(n, given, 0, given.shape[0] - 1, given.shape[0], -1)
            return n.op("ReverseSequence", given, lengths) if is_backwards else given

        input_bias, own_bias = pieces(n, own(b), 0, [w.shape[1]] * 2) if b else (None, None)
        gates = n.op("MatMul", turned(x), n.op("Transpose", own(w)))
        gates = n.op("Add", gates, input_bias) if input_bias else gates
        chosen = functions[way * len(defaults) :][: len(defaults)]
        cell = _Cell(
            n, own(r), own_bias, own(peepholes), chosen, input_forget or linear_before_reset
        )
        state = [own(each) or n.full([x.shape[1], r.shape[2]], 0, working) for each in first]
        *last, outputs = _direction(n, partial(step, cell), gates, lengths, state)
        found.append(
            [n.op("Unsqueeze", turned(outputs), [1]), *(n.op("Unsqueeze", s, [0]) for s in last)]
        )
    outputs, *last = (n.op("Concat", *each, axis=int(k == 0)) for k, each in enumerate(zip(*found)))
    if layout:
        outputs = n.op("Transpose", outputs, perm=(2, 0, 1, 3))
        last = [n.op("Transpose", each, perm=(1, 0, 2)) for each in last]
    return tuple(n.cast(each, dtype) for each in (outputs, *last))


lowers("RNN")(partial(_layer, _Cell.rnn, ["tanh"]))
lowers("GRU")(partial(_layer, _Cell.gru, ["sigmoid", "tanh"]))
lowers("LSTM")(partial(_layer, _Cell.lstm, ["sigmoid", "tanh", "tanh"]))
