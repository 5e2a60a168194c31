"""The Pythons and systems that onstream says it runs on."""

import re
import sys
import tomllib

import pytest

from onstream.__main__ import main
from support import ROOT


def test_the_readme_the_package_and_ci_name_the_same_pythons():
    def read(name):
        return (ROOT / name).read_text(encoding="utf-8")

    project = tomllib.loads(read("pyproject.toml"))["project"]
    oldest, *_, newest = map(int, re.findall(r"Python :: 3\.(\d+)", str(project["classifiers"])))
    assert project["requires-python"] == f">=3.{oldest},<3.{newest + 1}"
    assert f"Python 3.{oldest} to 3.{newest}" in read("README.md")
    assert f"Python 3.{oldest} to 3.{newest}" in read("Makefile")
    assert f"NEWEST_PYTHON := 3.{newest}\n" in read("Makefile")


def test_on_windows_the_command_says_what_to_use(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(SystemExit, match="WSL 2 or Docker"):
            main()
