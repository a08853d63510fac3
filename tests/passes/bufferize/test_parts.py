"""The parts of a concatenation are written where they belong, unless something could tell."""

import numpy as np
import pytest
from support.nets import Net
from support.random_graphs import Tensor
from support.stages import printed_after

import tilewright


def copies(net, whole, *others):
    """`whole` is read by a further op, so that it is not the caller's array."""
    with printed_after("write-parts-in-place") as texts:
        net.check(net.linear(whole, net.weight(net.random(whole.shape[-1], 3))), *others)
    return texts[0].count("memref.copy")


def layer(net, x, columns):
    return net.relu(net.linear(x, net.weight(net.random(x.shape[-1], columns))))


@pytest.mark.parametrize(("axis", "widths"), [(1, (19, 8, 33)), (0, (19, 19))])
def test_parts_need_no_copies(axis, widths):
    net = Net()
    x = net.argument(net.random(13, 20))
    assert copies(net, net.joined([layer(net, x, n) for n in widths], axis)) == 0


def test_a_part_may_be_read_by_the_maker_of_the_next():
    net = Net()
    first = layer(net, net.argument(net.random(13, 20)), 19)
    assert copies(net, net.joined([first, layer(net, first, 9)], 1)) == 0


def test_concatenations_may_grow_as_a_dense_block_s_do():
    net = Net()
    x = layer(net, net.argument(net.random(13, 20)), 10)
    for _ in range(2):
        x = net.joined([x, layer(net, x, 7)], 1)
    assert copies(net, x) <= 1


@pytest.mark.parametrize("use", ["twice", "returned", "overwritten"])
def test_a_part_that_lives_on_is_copied(use):
    net = Net()
    x = net.argument(net.random(13, 20))
    first, second = layer(net, x, 19), layer(net, x, 9)
    whole = net.joined([first, second, first] if use == "twice" else [first, second], 1)
    if use == "overwritten":
        whole = net.combined("add", whole, whole, out=whole)
    assert copies(net, whole, *([] if use == "twice" else [first])) >= 1


def test_parts_that_overlap_are_written_in_order():
    net = Net()
    x, value = net.argument(net.random(13, 20)), np.zeros((13, 30))
    later, earlier = layer(net, x, 20), layer(net, x, 20)
    like = Tensor("", value.shape, value.shape, "f32")
    whole = net.blank([(like, 0), (like, 1)])
    for part, start in (earlier, 0), (later, 10):
        value[:, start : start + 20] = net.values[part]
        cut = f"[0, {start}] [13, 20] [1, 1] : {part.type} into {whole.type}"
        name = net.let(f"tensor.insert_slice {part.name} into {whole.name}{cut}")
        whole = Tensor(name, like.shape, like.static, "f32")
    assert copies(net, net.noted(whole, value)) == 1


def test_a_part_that_does_not_fit_is_refused_before_it_is_written():
    text = """func.func @f(%x: tensor<?xf32>) -> tensor<8xf32> {
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %blank = tensor.empty() : tensor<8xf32>
      %whole = linalg.fill ins(%zero : f32) outs(%blank : tensor<8xf32>) -> tensor<8xf32>
      %room = tensor.empty(%n) : tensor<?xf32>
      %part = linalg.exp ins(%x : tensor<?xf32>) outs(%room : tensor<?xf32>) -> tensor<?xf32>
      %y = tensor.insert_slice %part into %whole[2] [%n] [1] : tensor<?xf32> into tensor<8xf32>
      %z = linalg.negf ins(%y : tensor<8xf32>) outs(%blank : tensor<8xf32>) -> tensor<8xf32>
      return %z : tensor<8xf32>
    }"""
    with printed_after("write-parts-in-place") as texts:
        function = tilewright.compile(text)["f"]
    assert "memref.copy" in texts[0]
    assert function(np.zeros(3, "f4")).tolist() == [0, 0, -1, -1, -1, 0, 0, 0]
    with pytest.raises(tilewright.Error, match=":9:"):
        function(np.zeros(1 << 20, "f4"))
