import subprocess
import sys
from pathlib import Path


def test_mypy_infers_each_patterns_exact_type():
    here = Path(__file__).parent
    command = [sys.executable, "-m", "mypy", here / "exact_types.py"]
    checked = subprocess.run(command, cwd=here.parents[1], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
