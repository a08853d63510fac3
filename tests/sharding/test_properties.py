"""Any program, split in any way, gives what one device gives."""

import pytest
from support.sharding import ranks as support
from support.sharding.random_programs import Program
from support.sweeps import sampled

import tilewright
from tilewright import dialects
from tilewright.ir import verify
from tilewright.sharding.annotate import propagate_shardings
from tilewright.sharding.partition import partition_functions
from tilewright.sharding.propagate import TRAVERSALS
from tilewright.text import print_ir


def check(program, compiled):
    expected = support.on_one_device(program.text)["main"](*program.arguments)
    support.assert_same(compiled["main"](*program.arguments), expected, note=program.text)


@pytest.mark.parametrize("first", range(0, sampled(200, 500), 50))
def test_random_programs_in_one_process(first):
    for program in map(Program, range(first, first + 50)):
        check(program, support.in_process(program.text, program.ranks))


@pytest.mark.parametrize("traversal", TRAVERSALS)
def test_the_passes_keep_the_meaning_and_their_output_reads_back(traversal):
    for seed in range(sampled(15, 40)):
        program = Program(1000 + 4 * seed + TRAVERSALS.index(traversal))
        module = dialects.parse(program.text)
        propagate_shardings(module, traversal=traversal)
        check(program, support.in_process(print_ir(module), program.ranks))
        partition_functions(module)
        verify(module)
        assert "shard.shard " not in (text := print_ir(module))
        assert print_ir(dialects.parse(text)) == text


def compiled_programs(comm):
    for seed in range(2000, sampled(2004, 2008)):
        program = Program(seed + 100 * comm.size, comm.size)
        check(program, tilewright.compile(program.text, comm=comm))


@pytest.mark.parametrize("ranks", [3, 4])
def test_random_programs_compiled_on_mpi(ranks):
    support.job(ranks, compiled_programs)
