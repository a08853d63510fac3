"""The parts of on_gpu.py. That process needs only Python, and leaves all work to its children."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
