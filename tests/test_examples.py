import re
import subprocess
import sys
from pathlib import Path

import pytest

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


def printed_by(name, folder):
    picture = folder / f"{name}.png"
    command = [sys.executable, "-W", "error::UserWarning", EXAMPLES / f"{name}.py", picture]
    printed = subprocess.check_output(command, encoding="utf-8")
    assert picture.read_bytes().startswith(b"\x89PNG")
    return printed


@pytest.mark.slow
def test_the_pole_swings_up(tmp_path):
    assert float(re.search(r"misses the goal by ([\d.]+)", printed_by("swing_up", tmp_path))[1]) < 0.01


@pytest.mark.slow
def test_bundle_adjustment_leaves_only_the_noise(tmp_path):
    assert 0.49 < float(re.search(r"([\d.]+) after", printed_by("bundle_adjustment", tmp_path))[1]) < 0.51


@pytest.mark.slow
def test_the_mixed_effects_fit_is_within_its_standard_errors(tmp_path):
    rows = re.findall(r"fitted +([\d.]+) \+- ([\d.]+), true +([\d.]+)", printed_by("mixed_effects", tmp_path))
    assert [
        abs(float(x) - float(true)) < 3.5 * float(error) < float(true) / 2 for x, error, true in rows
    ] == [True] * 7
