"""Rank each distinct layer of ResNet-50 with our search and with ZigZag's, on a like accelerator.

    python benchmarks/schedule_zigzag.py [--layers N] [--spatial-mappings N] [--json FILE]

Both tools get an 8x8x8 int8 array, a 128 KiB scratchpad and DRAM, and minimise cycles. Two
things make ZigZag faster than its defaults: it neither draws nor saves, and it orders loops for
its best spatial mapping only, not its best three. Each layer is timed once for each tool, in
turn, and our caches are emptied before each layer.
"""

import argparse
import gc
import json
import logging
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from zigzag.mapping.temporal_mapping import TemporalMappingType
from zigzag.stages.evaluation.cost_model_evaluation import CostModelStage
from zigzag.stages.main import MainStage
from zigzag.stages.mapping.spatial_mapping_generation import SpatialMappingGeneratorStage
from zigzag.stages.mapping.temporal_mapping_generator_stage import TemporalMappingGeneratorStage
from zigzag.stages.parser.accelerator_parser import AcceleratorParserStage
from zigzag.stages.parser.workload_parser import WorkloadParserStage
from zigzag.stages.results.reduce_stages import MinimalLatencyStage
from zigzag.stages.workload_iterator import WorkloadStage

from tilewright.files import write_text
from tilewright.schedule import (
    Schedule,
    SchedulePattern,
    Workload,
    load_accelerator,
    rank_schedules,
)

SIDE = 8
SCRATCHPAD_BYTES = 128 * 1024
PORT_BYTES = {"I1": 64, "I2": 64, "O": 256}  # a cycle, between the scratchpad and the array
DRAM_BYTES = 64  # a cycle
SCRATCHPAD_PJ, DRAM_PJ = 2, 100  # a byte


@dataclass(frozen=True)
class Layer:
    side: int  # of the output
    channels: int
    filters: int
    kernel: int = 1
    stride: int = 1

    def __str__(self):
        shape = f"{self.side}x{self.side} {self.channels}->{self.filters}"
        return f"{shape} {self.kernel}x{self.kernel}/{self.stride}"


def resnet50():
    """The layers of ResNet-50 v1.5 at batch 1, without repeats."""
    layers = [Layer(112, 3, 64, 7, 2)]
    channels, side = 64, 56
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        out = side // stride
        layers += [
            Layer(side, channels, width),
            Layer(out, width, width, 3, stride),
            Layer(out, width, 4 * width),
            Layer(out, channels, 4 * width, 1, stride),
            Layer(out, 4 * width, width),
            Layer(out, width, width, 3),
        ]
        channels, side = 4 * width, out
    return list(dict.fromkeys([*layers, Layer(1, channels, 1000)]))


@dataclass(frozen=True)
class Result:
    seconds: float
    array_use: float  # while instructions run
    overall_use: float  # with stalls


def macs(layer):
    return layer.side**2 * layer.channels * layer.filters * layer.kernel**2


OUR_ACCELERATOR = f"""
version = 1
[[template]]
name = "gemm"
bounds = [{SIDE}, {SIDE}, {SIDE}]
operands = [
    {{ name = "I", map = "(m, n, k) -> (m, k)", types = "i8" }},
    {{ name = "W", map = "(m, n, k) -> (k, n)", types = "i8" }},
    {{ name = "O", map = "(m, n, k) -> (m, n)", types = "i32" }},
]
[[memory]]
name = "scratchpad"
capacity = {SCRATCHPAD_BYTES}
bandwidth = {sum(PORT_BYTES.values())}
energy = {SCRATCHPAD_PJ}
[[memory]]
name = "dram"
bandwidth = {DRAM_BYTES}
energy = {DRAM_PJ}
"""


def start_clock():
    gc.collect()  # or one tool pays for collecting the other's garbage
    return time.perf_counter()


def empty_our_caches():
    for name, module in list(sys.modules.items()):
        if name.startswith("tilewright."):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


def ours(layer, folder):
    path = folder / "ours.toml"
    path.write_text(OUR_ACCELERATOR)
    empty_our_caches()
    start = start_clock()
    bounds = (layer.side, layer.side, layer.filters, layer.kernel, layer.kernel, layer.channels)
    image = f"{layer.stride} * y + r, {layer.stride} * x + s, c"
    schedule = Schedule(
        SchedulePattern(bounds, f"(y, x, f, r, s, c) -> ({axes})")
        for axes in (image, "r, s, c, f", "y, x, f")
    )
    (plan,) = rank_schedules(load_accelerator(path), Workload(schedule, reads_output=False))
    seconds = time.perf_counter() - start
    assert plan.optimal
    return Result(seconds, plan.cost.utilisation, macs(layer) / SIDE**3 / plan.cost.cycles)


def port(name, kind, width, *allocation):
    return {
        "name": name,
        "type": kind,
        "bandwidth_min": min(64, 8 * width),
        "bandwidth_max": 8 * width,
        "allocation": list(allocation),
    }


def memory(size, energy, operands, served, *ports):
    costs = {"r_cost": energy, "w_cost": energy, "area": 0, "latency": 1}
    shape = {"size": 8 * size, "operands": operands, "served_dimensions": served}
    return {**costs, **shape, "ports": list(ports)}


def zigzag_accelerator():
    everything, array = ["I1", "I2", "O"], ["D1", "D2", "D3"]
    inward = ("I1, tl", "I2, tl", "O, tl", "O, fl")
    outward = ("I1, fh", "I2, fh", "O, fh", "O, th")
    accumulator_ports = [
        port(f"{kind[0]}_port_{i}", kind, 4, f"O, {way}")
        for i, (kind, way) in enumerate(
            [("read", "tl"), ("read", "th"), ("write", "fh"), ("write", "fl")], 1
        )
    ]
    return {
        "name": "gemm",
        "memories": {
            "accumulator": memory(4, 0, ["O"], ["D2"], *accumulator_ports),
            "scratchpad": memory(
                SCRATCHPAD_BYTES,
                SCRATCHPAD_PJ * 64,
                everything,
                array,
                port("rw_port_1", "read_write", PORT_BYTES["I1"], inward[0]),
                port("rw_port_2", "read_write", PORT_BYTES["I2"], inward[1]),
                port("rw_port_3", "read_write", PORT_BYTES["O"], *inward[2:]),
                port("rw_port_4", "read_write", DRAM_BYTES, *outward),
            ),
            "dram": memory(
                1 << 30,
                DRAM_PJ * DRAM_BYTES,
                everything,
                array,
                port("rw_port_1", "read_write", DRAM_BYTES, *inward, *outward),
            ),
        },
        "operational_array": {
            "unit_energy": 0,
            "unit_area": 1,
            "dimensions": array,
            "sizes": [SIDE] * 3,
        },
    }


def zigzag(layer, folder, spatial_mappings):
    stride = layer.stride
    inputs = {
        "accelerator": zigzag_accelerator(),
        "mapping": [
            {
                "name": "default",
                "spatial_mapping_hint": {"D1": ["OX", "OY"], "D2": ["C", "FX", "FY"], "D3": ["K"]},
                "memory_operand_links": {"O": "O", "W": "I2", "I": "I1"},
            }
        ],
        "workload": [
            {
                "id": 0,
                "operator_type": "Conv",
                "equation": "O[k][oy][ox]+=W[k][c][fy][fx]*I[c][iy][ix]",
                "dimension_relations": [f"ix={stride}*ox+1*fx", f"iy={stride}*oy+1*fy"],
                "loop_dims": ["K", "C", "OY", "OX", "FY", "FX"],
                "loop_sizes": [
                    *(layer.filters, layer.channels, layer.side, layer.side),
                    *(layer.kernel, layer.kernel),
                ],
                "operand_precision": {"W": 8, "I": 8, "O": 32, "O_final": 32},
                "operand_source": {"W": 0, "I": 0},
            }
        ],
    }
    paths = {name: folder / f"{name}.yaml" for name in inputs}
    for name, value in inputs.items():
        paths[name].write_text(json.dumps(value))  # JSON is YAML
    start = start_clock()
    stages = [
        *(WorkloadParserStage, AcceleratorParserStage, WorkloadStage),
        *(MinimalLatencyStage, SpatialMappingGeneratorStage),
        *(MinimalLatencyStage, TemporalMappingGeneratorStage, CostModelStage),
    ]
    best, _ = MainStage(
        stages,
        **{name: str(path) for name, path in paths.items()},
        dump_folder=str(folder),
        loma_lpf_limit=6,
        loma_show_progress_bar=False,
        nb_mappings_generated=spatial_mappings,
        enable_mix_spatial_mapping_generation=False,
        access_same_data_considered_as_no_access=True,
        temporal_mapping_type=TemporalMappingType.UNEVEN,
    ).run()[0]
    seconds = time.perf_counter() - start
    return Result(seconds, best.mac_spatial_utilization, best.mac_utilization2)


def row(name, mine, theirs):
    return (
        f"{name:<24}{mine.seconds * 1e3:>9.1f}{theirs.seconds * 1e3:>9.0f}"
        f"{theirs.seconds / mine.seconds:>7.0f}x"
        f"{mine.array_use:>9.1%}{theirs.array_use:>9.1%}"
        f"{mine.overall_use:>9.1%}{theirs.overall_use:>9.1%}"
    )


def total(layers, results):
    """Times add up. Utilisations are those of running each layer once."""

    def use(field):
        return sum(map(macs, layers)) / sum(
            macs(layer) / getattr(result, field) for layer, result in zip(layers, results)
        )

    return Result(sum(r.seconds for r in results), use("array_use"), use("overall_use"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, help="only the first N layers")
    parser.add_argument("--spatial-mappings", type=int, default=1, help="how many ZigZag tries")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    layers = resnet50()[: arguments.layers]
    print(f"ZigZag {version('zigzag-dse')}")
    print(f"{'':<24}{'search, ms':>18}{'':>8}{'array in use':>18}{'with stalls':>18}")
    pair = f"{'ours':>9}{'ZigZag':>9}"
    print(f"{'layer':<24}{pair}{'ratio':>8}{pair}{pair}")
    mine, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        for layer in layers:
            mine.append(ours(layer, Path(folder)))
            theirs.append(zigzag(layer, Path(folder), arguments.spatial_mappings))
            print(row(str(layer), mine[-1], theirs[-1]), flush=True)
    print(row(f"all {len(layers)}", total(layers, mine), total(layers, theirs)))
    if arguments.json:
        records = [
            {"layer": asdict(layer), "tilewright": asdict(a), "zigzag": asdict(b)}
            for layer, a, b in zip(layers, mine, theirs)
        ]
        write_text(arguments.json, json.dumps(records, indent=2) + "\n")


if __name__ == "__main__":
    main()
