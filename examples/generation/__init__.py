"""The parts of `generate.py`. Only `exporting` and `eager` import PyTorch."""
