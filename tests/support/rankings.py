"""Making a compiled target follow other plans than the cheapest."""

import itertools
from contextlib import contextmanager
from uuid import uuid4

import pytest

from tilewright.backends.generator import Generator


@contextmanager
def following(pick):
    """`pick` takes a ranking. Gives a comment that keeps the cache from knowing a program."""
    ranked = Generator.ranked
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Generator, "ranked", lambda self, group: [pick(ranked(self, group))])
        yield f"// {uuid4()}\n"


@contextmanager
def preferring(is_wanted):
    """Each kernel follows the cheapest plan that is wanted, if it has any. One of them must."""
    taken = []

    def pick(ranking):
        wanted = [each for each in ranking if is_wanted(each.plan)]
        taken.extend(wanted[:1])
        return (wanted or ranking)[0]

    with following(pick) as comment:
        yield comment
    assert taken, "no kernel was offered such a plan"


def with_each_plan(text, compile):
    """Yields each plan of the program's first group, and what `compile` makes with that plan."""
    for place in itertools.count():
        first = []

        def pick(ranking, place=place, first=first):
            first.append(ranking)
            return ranking[place if len(first) == 1 else 0]

        with following(pick) as comment:
            made = compile(comment + text)
        yield first[0][place].plan, made
        if place + 1 == len(first[0]):
            return
