"""`python -m asrport`."""

import sys
from pathlib import Path

# `-m` puts the working directory first, where a stray numpy.py would be run in place of NumPy.
if not sys.flags.safe_path and Path(sys.path[0]) == Path.cwd():
    del sys.path[0]

from asrport.cli import run

run()
