"""The parts of `generate.py`. Only `decoder` and `original` import PyTorch and transformers."""
