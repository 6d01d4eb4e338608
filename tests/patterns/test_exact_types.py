import subprocess
import sys
from pathlib import Path


def test_mypy_infers_each_patterns_exact_type(tmp_path):
    here = Path(__file__).parent
    config = tmp_path / "mypy.ini"
    config.write_text(
        "[mypy]\nstrict = True\nplugins = noetic.mypy\nfollow_imports = silent\n"
        "cache_dir = .mypy_cache/patterns\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file", config, here / "exact_types.py"]
    checked = subprocess.run(command, cwd=here.parents[1], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
