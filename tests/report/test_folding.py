"""Folding a model's identical layers."""

from tilewright.report.folding import MOST_FOLDS, MOST_UNFOLDED, folded


def weight(label, type="a", sharding="replicated", role="parameter"):
    return {
        "name": "%0",
        "label": label,
        "role": role,
        "type": type,
        "sharding": sharding,
        "origin": "cost",
    }


def folds(*values):
    others = [weight("%1", role=None)] * MOST_UNFOLDED
    found = folded({"values": [*values, *others], "results": [], "collectives": []})
    return [(fold.name, len(fold.members)) for fold in found.values]


def test_only_the_numbers_that_differ_are_starred():
    layers = [weight(f"gpt2.h.{n}.fc{k}", type=k) for n in range(12) for k in (1, 2)]
    assert folds(*layers) == [("gpt2.h.*.fc1", 12), ("gpt2.h.*.fc2", 12)]


def test_a_layer_that_is_split_otherwise_stays_apart():
    layers = [weight(f"h.{n}.w", sharding="[[0]]" if n == 7 else "replicated") for n in range(9)]
    assert folds(*layers) == [("h.*.w", 8), ("h.7.w", 1)]


def test_a_global_that_is_loaded_twice_counts_once():
    assert folds(*[weight(f"cache.{n % 2}", role="state") for n in range(4)]) == [("cache.*", 2)]


def test_many_types_fold_together():
    count = MOST_FOLDS + 1
    assert folds(*(weight(f"Conv_{n}", type=n) for n in range(count))) == [("Conv_*", count)]
