import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_digits_are_recognised():
    printed = subprocess.check_output(
        [sys.executable, "-X", "utf8", EXAMPLES / "digits.py"], encoding="utf-8"
    )
    assert float(re.search(r"held-out images: ([\d.]+)%", printed)[1]) > 95
