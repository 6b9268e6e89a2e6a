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


def test_adam_learns_the_digits_and_draws_them(tmp_path):
    picture = tmp_path / "adam.png"
    command = [sys.executable, "-X", "utf8", "-W", "error::UserWarning", EXAMPLES / "adam.py", picture]
    printed = subprocess.check_output(command, encoding="utf-8")
    assert float(re.findall(r"held-out accuracy ([\d.]+)%", printed)[-1]) > 96
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert float(re.findall(r"loss ([\d.]+),", printed)[-1]) < 0.05


def test_the_epidemic_fit_finds_the_true_rates(tmp_path):
    picture = tmp_path / "epidemic.png"
    command = [sys.executable, "-W", "error::UserWarning", EXAMPLES / "epidemic.py", picture]
    pairs = re.findall(r"fitted ([\d.]+), true ([\d.]+)", subprocess.check_output(command, encoding="utf-8"))
    assert [abs(float(found) / float(true) - 1) < 0.15 for found, true in pairs] == [True] * 3
    assert picture.read_bytes().startswith(b"\x89PNG")
