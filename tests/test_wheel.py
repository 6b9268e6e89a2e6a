import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_carries_the_kernels_inside_the_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert [path.name for path in (tmp_path / "site").iterdir() if path.suffix != ".dist-info"] == ["jitgrad"]
    assert (tmp_path / "site/jitgrad/py.typed").exists()

    script = (
        "from jitgrad.backends.cuda import compiler; print(compiler.__file__, *compiler.headers(), sep='\\n')"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "site", text=True)
    module, *headers = printed.splitlines()
    assert Path(module).is_relative_to(tmp_path)
    assert headers == sorted(path.name for path in (ROOT / "kernels").iterdir())
