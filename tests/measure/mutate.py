"""Break one rule at a time, in a scratch copy, and see whether the tests notice.

python -m tests.measure.mutate [WORD...]   the mutants of mutants.toml whose name or file holds a word

Exits 1 if a mutant survives, or if its text is no longer in the source exactly once.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

PROJECT = Path(__file__).parents[2]
_COPIED = ("prefix_audit", "tests", "fixtures")
_LONGEST_SECONDS = 600


def first_failure(scratch, tests):
    """The test that failed, or None. A run that cannot even collect its tests proves nothing."""
    files = [path for name in tests for path in scratch.glob(f"tests/**/test_{name}.py")]
    if len(files) < len(tests):
        sys.exit(f"one of these files of tests is missing: {', '.join(tests)}")
    # Without compiled files, so that an edit within one second is never taken for the source before it.
    environment = os.environ | {"PYTHONPATH": str(scratch), "PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-x", "-q", "-rf", "--tb=no", "-p", "no:cacheprovider", *files],
        cwd=scratch,
        env=environment,
        capture_output=True,
        text=True,
        timeout=_LONGEST_SECONDS,
    )
    if failed := re.search(r"^FAILED ([\w/.:]+)", result.stdout, re.MULTILINE):
        return failed[1]
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return None


def try_mutant(scratch, file, tests, old, new):
    path = scratch / "prefix_audit" / file
    source = path.read_text()
    if source.count(old) != 1:
        return "STALE", f"{file} has its text {source.count(old)} times"
    path.write_text(source.replace(old, new))
    killer = first_failure(scratch, tests)
    path.write_text(source)
    return ("killed", killer) if killer else ("SURVIVED", file)


def main(words):
    tables = tomllib.loads(Path(__file__).with_name("mutants.toml").read_text())
    mutants = [
        (name, file, table["tests"], change)
        for file, table in tables.items()
        for name, change in table.items()
        if name != "tests" and (not words or any(word in f"{file} {name}" for word in words))
    ]
    if not mutants:
        sys.exit("no mutant has such a name")
    results = Counter()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        shutil.copy(PROJECT / "pyproject.toml", scratch)
        for name in _COPIED:
            shutil.copytree(PROJECT / name, scratch / name, ignore=shutil.ignore_patterns("__pycache__"))
        if failed := first_failure(scratch, sorted({each for _, _, tests, _ in mutants for each in tests})):
            sys.exit(f"{failed} fails with no mutant")
        for name, file, tests, (old, new) in mutants:
            result, detail = try_mutant(scratch, file, tests, old, new)
            results[result] += 1
            print(f"{result:9}{name}: {detail}", flush=True)
    print(", ".join(f"{count} {result.lower()}" for result, count in results.items()))
    return results["killed"] != len(mutants)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
