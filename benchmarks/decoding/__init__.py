"""What decode.py and perplexity.py share. They run the code of examples/generate.py."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "examples"))
