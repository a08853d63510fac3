"""Long hex literals leave the text while it is read, wherever its pieces happen to be cut."""

import random
import tracemalloc

import numpy as np
import pytest

import tilewright
from tilewright.compiler.reading import read
from tilewright.text import print_ir
from tilewright.text.blobs import restored, shortened

WEIGHTS = np.random.default_rng(0).standard_normal((64, 80), np.float32)
DIGITS = WEIGHTS.tobytes().hex().upper()


def layer(form, weights=WEIGHTS, comment=""):
    digits, (k, n) = weights.tobytes().hex().upper(), weights.shape
    literal = f'dense<"0x{digits}">' if form == "dense" else "dense_resource<w>"
    blob = f'{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{digits}" }} }} #-}}'
    return f"""// {comment}
func.func @f(%x: tensor<8x{k}xf32>) -> tensor<8x{n}xf32> {{
  %w = arith.constant {literal} : tensor<{k}x{n}xf32>
  %z = arith.constant dense<0.0> : tensor<8x{n}xf32>
  %y = linalg.matmul ins(%x, %w : tensor<8x{k}xf32>, tensor<{k}x{n}xf32>)
         outs(%z : tensor<8x{n}xf32>) -> tensor<8x{n}xf32>
  return %y : tensor<8x{n}xf32>
}}
{blob if form == "resource" else ""}"""


@pytest.mark.parametrize("seed", range(20))
def test_any_cuts_give_the_same_text_and_lose_nothing(seed):
    r = random.Random(seed)
    literals = [f'dense<"0x{DIGITS}">', f'w: "0x{DIGITS[8:]}"']
    others = [f'= "0x{DIGITS}"', f'dense<"0x{DIGITS}A">', f': "0x{DIGITS}é{DIGITS}"', '"0x', "\n"]
    parts = r.choices(literals + others, k=8)
    text = " ".join(parts)
    marks = [i + r.randint(-3, 3) for i, c in enumerate(text) if c in '"é' and i > 3]
    cuts = sorted(marks + r.sample(range(len(text)), r.choice([0, 5, 50])))
    short, blobs = shortened(text[a:b] for a, b in zip([0, *cuts], [*cuts, None]))
    assert short == shortened([text])[0]
    assert short.count("...") == sum(part in literals for part in parts)
    assert "".join(restored(short, blobs)) == text


@pytest.mark.parametrize("form", ["dense", "resource"])
def test_programs_that_differ_in_one_weight_are_told_apart(form):
    x, other = np.eye(8, 64, 56, np.float32), WEIGHTS.copy()
    other[-1, -1] = 7
    for weights in (WEIGHTS, other, WEIGHTS):
        assert np.array_equal(tilewright.compile(layer(form, weights))["f"](x), weights[56:])
    source = read(layer(form))
    assert len(source.text) < 1000 and DIGITS in print_ir(source.parse())


def test_a_literal_inside_an_unknown_attribute_stays_text():
    source = read(f'arith.constant {{a = #my.thing<dense<"0x{DIGITS}">>}} 1')
    assert f'#my.thing<dense<"0x{DIGITS}">>' in print_ir(source.parse())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "unterminated string"),
        (lambda text: text.replace(DIGITS, DIGITS[:-1]), "hex digits"),
        (lambda text: text.replace(DIGITS, DIGITS[:-1] + "G"), "hex digits"),
        (lambda text: text.replace(DIGITS, DIGITS[:-8]), "size is invalid"),
    ],
)
def test_damaged_literals(damage, message):
    with pytest.raises(tilewright.Error, match=f"<string>:3:.*{message}"):
        tilewright.compile(damage(layer("dense")))


@pytest.mark.parametrize("form", ["dense", "resource"])
def test_weights_take_less_than_twice_their_file(form, tmp_path):
    weights = np.random.default_rng(1).standard_normal((2048, 2048), np.float32)
    path = tmp_path / "weights.mlir"
    path.write_text(layer(form, weights, "\N{ROCKET}"), "utf-8", newline="\r\n")
    x = np.eye(8, 2048, dtype=np.float32)
    tilewright.compile(layer(form))["f"]  # imports the passes
    for _ in ("compiled", "cached"):
        tracemalloc.start()
        try:
            assert np.array_equal(tilewright.compile(path)["f"](x), weights[:8])
            assert tracemalloc.get_traced_memory()[1] < 2 * path.stat().st_size
        finally:
            tracemalloc.stop()
