"""A model of identical layers, as an importer would write it, with no file of weights."""

SHAPES = {"fused": (256, 1024), "down": (512, 256)}
_X, _HALF, _BOTH = (f"tensor<4x{size}xf32>" for size in (256, 512, 1024))
_FUSED, _DOWN = (f"tensor<{a}x{b}xf32>" for a, b in SHAPES.values())


def layered(count):
    """Each layer multiplies the halves of a fused product, keeps that, and projects it down."""
    head = "".join(
        f'util.global private @{name}{n} = #stream.parameter.named<"model"::"layers.{n}.{name}">'
        f" : {type}\n"
        for n in range(count)
        for name, type in (("fused", _FUSED), ("down", _DOWN))
    )
    head += "".join(
        f"util.global private mutable @kept.{n} = dense<0.0> : {_HALF}\n" for n in range(count)
    )
    return f"""{head}
func.func @main(%x0: {_X} {{iree.abi.name = "tokens"}}) -> ({_X} {{iree.abi.name = "logits"}}) {{
  %zero = arith.constant 0.0 : f32
  {"".join(map(_layer, range(count)))}
  return %x{count} : {_X}
}}
"""


def _layer(n):
    return f"""
  %f{n} = util.global.load @fused{n} : {_FUSED}
  %d{n} = util.global.load @down{n} : {_DOWN}
  %e{n} = tensor.empty() : {_BOTH}
  %z{n} = linalg.fill ins(%zero : f32) outs(%e{n} : {_BOTH}) -> {_BOTH}
  %h{n} = linalg.matmul ins(%x{n}, %f{n} : {_X}, {_FUSED}) outs(%z{n} : {_BOTH}) -> {_BOTH}
  %a{n} = tensor.extract_slice %h{n}[0, 0] [4, 512] [1, 1] : {_BOTH} to {_HALF}
  %b{n} = tensor.extract_slice %h{n}[0, 512] [4, 512] [1, 1] : {_BOTH} to {_HALF}
  %g{n} = arith.mulf %a{n}, %b{n} : {_HALF} loc("layers.{n}.gate")
  %old{n} = util.global.load @kept.{n} : {_HALF}
  %new{n} = arith.addf %g{n}, %old{n} : {_HALF}
  util.global.store %new{n}, @kept.{n} : {_HALF}
  %y{n} = tensor.splat %zero : {_X}
  %x{n + 1} = linalg.matmul ins(%new{n}, %d{n} : {_HALF}, {_DOWN}) outs(%y{n} : {_X}) -> {_X}
    loc("layers.{n}.down")"""
