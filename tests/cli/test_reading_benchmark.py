import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("jq"), reason="it needs jq")
def test_the_reading_benchmark_runs():
    rows = ["First", "html", "send", "_traces", "Request"]
    script = Path(__file__).parents[2] / "benchmarks" / "reading.py"
    command = [sys.executable, script, "--shapes", "tiny", "--rounds", "1", "--only", *rows]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert [row for row in rows if row not in done.stdout] == []
