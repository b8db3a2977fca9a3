"""Run scikit-learn's own tests on our classes, as the TOML files beside this one describe.

Each lists the failures by test name (`*` matches anything) under one of four causes. A failure that is not
listed is a bug, and so is an entry that matches no failure. `pytest -rP` shows the counts for the docs.
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CAUSES = {"private API", "random stream", "deliberate difference", "unsupported parameter"}


def matches(pattern, name):
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))) + r"(\[.*\])?", name, re.DOTALL)


def run_suite(suite, folder):
    (folder / "pytest.ini").write_text("[pytest]")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider", "-c", "pytest.ini"]
    command += ["-p", "tests.sklearn_suite.plugin", "--outcomes=outcomes.json", "-k", suite.get("select", "")]
    command += [f"--swap={module}" for module in suite["swap"]]
    search_paths = filter(None, [str(HERE.parent.parent), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_paths)}
    done = subprocess.run(
        [*command, "--pyargs", *suite["files"]], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode in (0, 1), done.stdout[-3000:] + done.stderr[-3000:]
    return json.loads((folder / "outcomes.json").read_text())


@pytest.mark.parametrize("path", sorted(HERE.glob("*.toml")), ids=lambda path: path.stem)
def test_scikit_learns_own_tests(path, tmp_path):
    suite = tomllib.loads(path.read_text())
    outcomes = run_suite(suite, tmp_path)
    failures = {name: message for name, message in outcomes.items() if message}
    assert suite["failures"].keys() <= CAUSES
    listed = {pattern: cause for cause, entries in suite["failures"].items() for pattern in entries}
    causes = {name: next((listed[p] for p in listed if matches(p, name)), None) for name in failures}

    unlisted = [f"{name}: {failures[name]}" for name, cause in causes.items() if cause is None]
    assert not unlisted, "\n".join(unlisted)
    assert [pattern for pattern in listed if not any(matches(pattern, name) for name in failures)] == []
    public = len(outcomes) - sum(cause == "private API" for cause in causes.values())
    passed = len(outcomes) - len(failures)
    print(f"{path.stem}: {passed} of {public} pass; {len(outcomes) - public} more use private API")
    assert passed
