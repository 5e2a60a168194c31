"""The released commit's own code, from git, to write what later versions must open."""

import subprocess

import pytest

from support import ROOT

COMMIT = "1939b12"
PACKAGE_FOLDERS = (".", "api", "benchmarks", "core", "learner", "producer")


def check_out(folder, commit=COMMIT):
    """Unpack the release into `folder`, and return the PYTHONPATH that imports it."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {commit} in this clone's history")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    return ":".join(str(folder / name) for name in PACKAGE_FOLDERS)
