"""The slim package's metadata, and its imports. test_slim.py installs and uses it."""

import re
import sys
import tomllib

import pytest

import onstream
from onstream_core.installed import EXTRAS, naming_missing_extras
from onstream_learner.config.presets import with_preset
from support import ROOT

FULL, SLIM = (
    tomllib.loads((ROOT / folder / "pyproject.toml").read_text()) for folder in (".", "deploy/slim")
)
OPTIONAL = SLIM["project"]["optional-dependencies"]


def names(requirements):
    return {re.match(r"\w+", requirement)[0] for requirement in requirements}


def test_with_all_its_extras_it_is_the_whole_product():
    everything = {*SLIM["project"]["dependencies"]}.union(*OPTIONAL.values())
    assert everything == {*FULL["project"]["dependencies"]}
    for key in "version", "requires-python", "scripts", "license":
        assert SLIM["project"][key] == FULL["project"][key]
    assert SLIM["build-system"] == FULL["build-system"]
    # An sdist cannot hold a link to a file outside it.
    assert (ROOT / "deploy/slim/LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_it_links_to_every_package_but_the_benchmarks():
    linked = {
        (ROOT / "deploy/slim" / n).resolve() for n in SLIM["tool"]["hatch"]["build"]["only-include"]
    }
    packages = FULL["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert linked == {ROOT.resolve() / path for path in packages if "bench" not in path}


def test_each_library_that_is_left_out_names_an_extra_that_has_it():
    left_out = names(FULL["project"]["dependencies"]) - names(SLIM["project"]["dependencies"])
    assert left_out == EXTRAS.keys() >= {"torch", "transformers", "faust", "pyarrow", "matplotlib"}
    assert all(module in names(OPTIONAL[extra]) for module, extra in EXTRAS.items())


def test_only_a_library_that_is_left_out_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "faust", None)
    with pytest.raises(onstream.OnstreamError, match=r"slim\[kafka\]"), naming_missing_extras():
        import faust  # noqa: F401
    with pytest.raises(ModuleNotFoundError), naming_missing_extras():
        import mistyped  # noqa: F401


def test_the_default_preset_is_frozen_only_where_there_is_no_torch(monkeypatch):
    assert "method" not in with_preset({})
    monkeypatch.setitem(sys.modules, "torch", None)
    assert with_preset({})["method"] == "frozen"
