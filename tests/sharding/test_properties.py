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
    """Twice, so that what the first call leaves in the globals counts."""
    expected = support.on_one_device(program.text, program.parameters)["main"]
    for _ in range(1 + ("mutable" in program.text)):
        found = compiled["main"](*program.arguments)
        support.assert_same(found, expected(*program.arguments), note=program.text)


def simulated(program, text=None):
    return support.in_process(text or program.text, program.ranks, program.parameters)


@pytest.mark.parametrize("first", range(0, sampled(100, 500), 50))
def test_random_programs_in_one_process(first):
    for program in map(Program, range(first, first + 50)):
        check(program, simulated(program))


@pytest.mark.parametrize("first", range(0, sampled(100, 1000), 50))
def test_every_plan_that_the_planner_could_choose(first):
    for seed in range(first, first + 50):
        program = Program(3000 + seed, is_annotated=seed % 5 == 0)
        with support.any_plan(seed):
            check(program, simulated(program))


def test_a_saved_plan_gives_the_same_results_and_is_planned_the_same_again():
    for seed in range(sampled(20, 200)):
        program = Program(5000 + seed, is_annotated=False)
        with support.any_plan(seed):
            text = support.saved_plan(program.text, program.ranks)
        check(program, simulated(program, text))
        reports = [
            support.report(text, program.ranks, tilewright.Cluster(flops=n)) for n in (1, 1e15)
        ]
        first, second = (
            [value["sharding"] for value in each["values"] if value["op"] != "tensor.empty"]
            for each in reports
        )
        assert first == second, text


@pytest.mark.parametrize("traversal", TRAVERSALS)
def test_the_passes_keep_the_meaning_and_their_output_reads_back(traversal):
    for seed in range(sampled(15, 40)):
        program = Program(1000 + 4 * seed + TRAVERSALS.index(traversal))
        module = dialects.parse(program.text)
        propagate_shardings(module, traversal=traversal)
        check(program, simulated(program, print_ir(module)))
        partition_functions(module)
        verify(module)
        assert "shard.shard " not in (text := print_ir(module))
        assert print_ir(dialects.parse(text)) == text


def compiled_programs(comm):
    for seed in range(2000, sampled(2004, 2040)):
        program = Program(seed + 100 * comm.size, comm.size, is_annotated=seed % 2)
        with support.any_plan(seed):
            check(
                program, tilewright.compile(program.text, comm=comm, parameters=program.parameters)
            )


@pytest.mark.parametrize("ranks", [3, 4])
def test_random_programs_compiled_on_mpi(ranks):
    support.job(ranks, compiled_programs)
