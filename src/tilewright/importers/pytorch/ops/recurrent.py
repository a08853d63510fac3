"""LSTM, GRU and plain recurrent layers, each as a loop over the sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear

from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch.graphs import Tensor
from tilewright.importers.pytorch.ops.control import repeat
from tilewright.importers.pytorch.refusals import RANDOM
from tilewright.importers.pytorch.table import lowers
from tilewright.importers.pytorch.tracer import Call

Cell = Callable[..., list[Tensor]]
"""The next state, from the gates' parts that the input and the last output give, and the state."""


def _lstm(from_input: Tensor, from_output: Tensor, _: Tensor, memory: Tensor) -> list[Tensor]:
    admit, forget, new, show = (from_input + from_output).chunk(4, -1)
    memory = forget.sigmoid() * memory + admit.sigmoid() * new.tanh()
    return [show.sigmoid() * memory.tanh(), memory]


def _gru(from_input: Tensor, from_output: Tensor, last: Tensor) -> list[Tensor]:
    (reset, keep, new), own = from_input.chunk(3, -1), from_output.chunk(3, -1)
    candidate = (new + (reset + own[0]).sigmoid() * own[2]).tanh()
    return [(last - candidate) * (keep + own[1]).sigmoid() + candidate]


def _direction(
    c: Call,
    cell: Cell,
    x: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    backwards: bool,
) -> list[Tensor]:
    """All the outputs, and then the last state. The input's part is one product for all steps."""
    input_weight, own_weight, *rest = weights
    projection = rest.pop() if len(rest) % 2 else None
    input_bias, own_bias = rest or (None, None)
    gates, length = linear(x, input_weight, input_bias), x.shape[0]

    def step(number: Tensor, outputs: Tensor, *before: Tensor) -> list[Tensor]:
        time = length - 1 - number if backwards else number
        output, *memory = cell(
            gates.index_select(0, time)[0], linear(before[0], own_weight, own_bias), *before
        )
        output = output if projection is None else linear(output, projection)
        return [outputs.index_copy(0, time, output[None]), output, *memory]

    return repeat(c, length, [x.new_zeros(length, *state[0].shape), *state], step)


def _layers(
    cell: Cell, c: Call, x: Tensor, first: Any, weights: Sequence[Tensor], *settings: Any
) -> Any:
    _, count, dropout, is_training, is_two_way, is_batch_first = settings
    if dropout and is_training and count > 1:
        raise UnsupportedError(RANDOM)
    state = first if isinstance(first, list | tuple) else [first]
    ways, finals = 2 if is_two_way else 1, []
    share = len(weights) // (count * ways)
    x = x.transpose(0, 1) if is_batch_first else x
    for layer in range(count):
        outputs = []
        for n in range(layer * ways, (layer + 1) * ways):
            own = weights[n * share : (n + 1) * share]
            output, *final = _direction(c, cell, x, [s[n] for s in state], own, n % ways == 1)
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*finals))


lowers("lstm.input")(partial(_layers, _lstm))
lowers("gru.input")(partial(_layers, _gru))
lowers("rnn_tanh.input")(partial(_layers, lambda a, b, _: [(a + b).tanh()]))
lowers("rnn_relu.input")(partial(_layers, lambda a, b, _: [(a + b).relu()]))
