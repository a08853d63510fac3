"""A rule of the edge NPU in accelerator.toml that the built-in checks cannot state."""


def six_counters(template, schedule):
    """Its sequencer has six loop counters, so at most six loops may surround the array."""
    return schedule.num_dims - template.num_dims <= 6
