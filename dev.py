"""Set up .venv in this checkout, then run the demo or the checks: python dev.py demo|test"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
INSTALL = "pip install --quiet --constraint constraints.txt --editable"
TASKS = {
    "demo": [f"{INSTALL} .", "diffnaf demo"],
    "test": [f"{INSTALL} .[dev]", "ruff check .", "ruff format --check .", "mypy", "pytest -q -n 2"],
}


def main(task: str) -> None:
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    for command in TASKS[task]:
        print(f"$ {command}", flush=True)
        if status := subprocess.run([PYTHON, "-m", *command.split()], cwd=ROOT).returncode:
            sys.exit(status)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    main(sys.argv[1])
