"""Set up .venv in this checkout, then run the demo or the checks: python dev.py demo|test

Any Python 3 can run this. uv finds the one in .python-version, and downloads it if it is not installed.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = "Scripts" if os.name == "nt" else "bin"
TASKS = {
    "demo": (".", ["diffnaf demo"]),
    "test": (".[dev]", ["ruff check .", "ruff format --check .", "lint-imports", "mypy", "pytest -q -n 2"]),
}


def run(program: Path, arguments: str) -> None:
    print(f"$ {program.stem} {arguments}", flush=True)
    status = subprocess.run([str(program), *arguments.split()], cwd=ROOT).returncode
    if status:
        sys.exit(status)


def find_uv() -> Path:
    own = ROOT / ".uv" / PROGRAMS
    found = shutil.which("uv") or shutil.which("uv", path=str(own))
    if not found:
        venv.create(own.parent, with_pip=True, clear=True, symlinks=os.name != "nt")
        run(own / "python", "-m pip install --quiet --only-binary :all: uv")
    return Path(found or own / "uv")


def main(task: str) -> None:
    uv, (package, commands) = find_uv(), TASKS[task]
    run(uv, "venv --quiet --allow-existing .venv")
    run(uv, f"pip install --python .venv --only-binary :all: --compile-bytecode --editable {package}")
    for command in commands:
        program, _, arguments = command.partition(" ")
        run(ROOT / ".venv" / PROGRAMS / program, arguments)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    main(sys.argv[1])
