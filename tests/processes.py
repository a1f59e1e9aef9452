"""Running code in a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
not_on_windows = pytest.mark.skipif(
    sys.platform == "win32", reason="needs Unix's links, signals or limits, or cuts a mapped file"
)


def run_python(code, folder=ROOT, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done
