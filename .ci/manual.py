"""Run the Python blocks of Markdown pages, and example scripts at their small size.

Each page or script gets its own process and an empty folder. A page's blocks run in order, as one
program whose line numbers are those of the page.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIME_LIMIT = 300


def program_of(page: str) -> str:
    """Return the page with every line outside its Python blocks made blank."""
    lines, indent = [], None
    for line in page.splitlines():
        if line.strip().startswith("```"):
            indent = line.index("`") if line.strip() == "```python" else None
            lines.append("")
        else:
            lines.append("" if indent is None else line[indent:])
    return "\n".join(lines)


def check(path: Path) -> bool:
    """Run one page or example, report on it, and say whether it passed."""
    with tempfile.TemporaryDirectory() as folder:
        if path.suffix == ".md":
            program = program_of(path.read_text(encoding="utf-8"))
            if not program.strip():
                return True
            script = Path(folder, f"page_{path.stem}.py")
            script.write_text(program, encoding="utf-8")
            arguments = [str(script)]
        else:
            arguments = [str(path.resolve()), "--quick", "--output", folder]
        started = time.monotonic()
        try:
            result = subprocess.run(
                [sys.executable, *arguments],
                cwd=folder,
                # Two run at a time, and idle OpenMP threads would spin against each other.
                env=os.environ | {"OMP_WAIT_POLICY": "passive", "MPLBACKEND": "Agg"},
                capture_output=True,
                text=True,
                timeout=TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            print(f"FAILED {path}: still running after {TIME_LIMIT} s", flush=True)
            return False
    passed = result.returncode == 0
    heading = f"{'ok' if passed else 'FAILED'} {path} ({time.monotonic() - started:.0f} s)"
    print("\n".join([heading, *result.stderr.splitlines()]), flush=True)
    return passed


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(check, map(Path, sys.argv[1:])))
    sys.exit(not all(outcomes))
