"""Random nests of `scf.for` over tensors or memrefs: mostly simple, and some that only look so."""

import itertools
import random

import numpy as np

_SIZE = 12


class _Writer:
    def __init__(self, seed):
        self.r = r = random.Random(seed)
        self.kind = r.choice(["tensor", "memref"])
        self.ranks = [r.choice([1, 2, 2]) for _ in range(2)] + [2, 1]  # the first two are written
        self.types = [
            f"{self.kind}<{''.join(r.choice(['?x', f'{_SIZE}x']) for _ in range(rank))}i32>"
            for rank in self.ranks
        ]
        self.lines, self.names = [], (f"%v{n}" for n in itertools.count())
        self.arrays = [f"%a{n}" for n in range(4)]
        self.oddness = r.choice([0, 0.05, 0.2])

    def let(self, text):
        self.lines.append(f"{(name := next(self.names))} = {text}")
        return name

    def number(self, n):
        return self.let(f"arith.constant {n} : index")

    def is_odd(self):
        return self.r.random() < self.oddness

    def place(self, array, counters):
        r, rank = self.r, self.ranks[array]
        chosen = (counters * 2)[-rank:] if array > 1 else (counters * 2)[:rank]
        if len(counters) < rank:
            chosen[r.randrange(rank)] = "%k"
        for axis, index in enumerate(chosen):
            if self.is_odd():
                other = r.choice([self.number(1), "%k", *counters])
                last = self.number(_SIZE - 1)
                forms = [
                    f"addi {index}, {other}",
                    f"subi {last}, {index}",
                    f"maxsi {other}, {other}",
                ]
                chosen[axis] = self.let(f"arith.{r.choice(forms)} : index")
        return f"{self.arrays[array]}[{', '.join(chosen)}] : {self.types[array]}"

    def value(self, counters, values):
        r = self.r
        array = r.randrange(4) if r.random() < 0.4 else r.choice([2, 3])
        load = "tensor.extract" if self.kind == "tensor" else "memref.load"
        new = self.let(f"{load} {self.place(array, counters)}")
        values.append(new)
        if r.random() < 0.2:
            values.append(self.let(f"arith.index_cast {r.choice(counters)} : index to i32"))
        name = r.choice(["addi", "addi", "subi", "muli", "maxsi"])
        values.append(self.let(f"arith.{name} {r.choice(values)}, {new} : i32"))
        return values[-1]

    def store(self, counters, values):
        array, value = self.r.randrange(2), self.value(counters, values)
        if self.kind == "memref":
            self.lines.append(f"memref.store {value}, {self.place(array, counters)}")
        else:
            place = self.place(array, counters)
            self.arrays[array] = self.let(f"tensor.insert {value} into {place}")

    def loop(self, counters, values, init):
        """Carries the written tensors, and a sum if `init` is given."""
        r, tensors = self.r, 2 if self.kind == "tensor" else 0
        start = self.number(r.choice([0, 0, 0, 1]))
        stop = r.choice(["%n", "%n", "%size", self.number(_SIZE), self.number(_SIZE - 1)])
        step = self.number(2 if self.is_odd() else 1)
        inits = [*self.arrays[:tensors], *([init] if init else [])]
        types = ", ".join([*self.types[:tensors], "i32"][: len(inits)])
        result, counter, *carried = itertools.islice(self.names, 2 + len(inits))
        head = f"scf.for {counter} = {start} to {stop} step {step}"
        pairs = ", ".join(f"{a} = {b}" for a, b in zip(carried, inits))
        self.lines.append(
            f"{result}:{len(inits)} = {head} iter_args({pairs}) -> ({types}) {{"
            if inits
            else head + " {"
        )
        self.arrays[:tensors], total = carried[:tensors], init and carried[-1]
        counters, values = [*counters, counter], list(values)
        if r.random() < 0.3:
            r.choice([self.store, self.value])(counters, values)
        for _ in range(r.choice([[1, 1, 1, 2], [0, 0, 0, 1], [0]][len(counters) - 1])):
            if total and r.random() < 0.5:
                total = self.loop(counters, values, total)
            elif found := self.loop(counters, values, r.choice([None, r.choice(values)])):
                values.append(found)
        if total and r.random() < 0.8:
            total = self.let(f"arith.addi {total}, {self.value(counters, values)} : i32")
            values += [total] if self.is_odd() else []
        if r.random() < 0.5:
            self.store(counters, values)
        yielded = ", ".join([*self.arrays[:tensors], *([total] if total else [])])
        self.lines.append(f"scf.yield {yielded} : {types} }}" if inits else "}")
        self.arrays[:tensors] = [f"{result}#{n}" for n in range(tensors)]
        return init and f"{result}#{tensors}"


def random_loops(seed):
    """The text of `@f(four arrays, n, k)`, and the arrays."""
    w = _Writer(seed)
    w.lines.append(f"%size = {w.kind}.dim %a3, {w.number(0)} : {w.types[3]}")
    one = w.let("arith.constant 1 : i32")
    total = w.loop([], [one], w.r.choice([None, one])) or one
    arguments = ", ".join(f"%a{n}: {type}" for n, type in enumerate(w.types))
    count = 2 if w.kind == "tensor" else 0
    results, types = ", ".join([*w.arrays[:count], total]), ", ".join([*w.types[:count], "i32"])
    body = "\n".join(w.lines)
    text = f"""func.func @f({arguments}, %n: index, %k: index) -> ({types}) {{
      {body}
      return {results} : {types}
    }}"""
    rng = np.random.default_rng(seed)
    return text, [rng.integers(-9, 9, (_SIZE,) * rank, np.int32) for rank in w.ranks]
