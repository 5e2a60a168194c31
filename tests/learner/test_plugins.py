"""A user's method: loading it, and its own settings."""

import copy
import json
import pickle
import sys

import pytest

import onstream
import support
from commands import options
from onstream import config
from onstream_learner.methods import find_method
from onstream_learner.methods.er import ER

EXAMPLE = support.ROOT / "examples" / "er_ace.py"
ACE = f"{EXAMPLE}:ACE"


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 40


@pytest.mark.processes
@pytest.mark.slow
def test_a_run_takes_a_file_s_method_with_its_own_settings(start, colours, tmp_path):
    args = "--data", colours, "--method", ACE, "--set=replay_weight=.5", *options(support.TINY)
    assert start("run", *args).finish() == 0
    (path,) = tmp_path.glob("runs/*/result.json")
    result = json.loads(path.read_text())
    assert (result["config"]["replay_weight"], result["samples_seen"]) == (0.5, 120)
    with pytest.raises(onstream.StateError, match="method="):
        onstream.Learner.load(path.parent)
    learner = onstream.Learner.load(path.parent, method=ACE, device="cpu")
    assert pickle.loads(pickle.dumps(learner)).settings == learner.settings


def test_own_settings_are_checked_like_any_other():
    def gather(*assignments):
        return config.gather({"method": ACE}, assignments, {}, None)

    assert "\nreplay_weight = 2.0" in config.as_toml(config.GROUPS, gather("replay-weight=2"))
    with pytest.raises(onstream.SettingError, match="replay_weight must be a number from 0 up"):
        gather("replay_weight=-1")
    with pytest.raises(onstream.SettingError, match="did you mean 'replay_weight'"):
        gather("replay_wieght=1")


def test_a_service_that_does_not_learn_needs_no_method_file():
    assert config.gather({}, [], {"ONSTREAM_METHOD": "gone.py:X"}, None) == {"method": "gone.py:X"}


@pytest.mark.parametrize(
    ("source", "name", "reason"),
    [
        (None, "Mine", "does not exist"),
        ("class Mine: ...", "Mine", "not a subclass of onstream.Method"),
        ("class Mine(ER): ...", "Mien", "check the class's name"),
        ("class Mine(onstream.Method): ...", "Mine", "has no step"),
        ("class Mine(ER):\n class Settings: ...", "Mine", "subclass of onstream.Method.Settings"),
        ("class Mine(ER):\n class Settings(ER.Settings):\n  sigma: float = 1", "Mine", "rename it"),
    ],
)
def test_a_mistake_in_a_method_s_file_is_named(tmp_path, source, name, reason):
    if source:
        imports = "from __future__ import annotations\nimport onstream\n"
        imports += "from onstream_learner.methods.er import ER\n"
        (tmp_path / "mine.py").write_text(imports + source, encoding="utf-8-sig")
    with pytest.raises(onstream.SettingError, match=reason):
        config.gather({"method": f"{tmp_path / 'mine.py'}:{name}"}, [], {}, None)


def test_a_method_can_be_given_as_a_class():
    class Mine(ER):
        class Settings(ER.Settings):
            margin: float = 0.1

    learner = onstream.Learner(method=Mine, margin=".3", **support.TINY)
    learner.learn_one(support.pixels("red"), "red")
    assert copy.deepcopy(learner).settings["margin"] == 0.3


def test_a_result_names_the_version_of_the_file_that_learning_began_with(learn, tmp_path, caplog):
    file = tmp_path / "ace.py"
    file.write_text(EXAMPLE.read_text())
    first = learn(support.stream(), method=f"{file}:ACE")
    file.write_text(EXAMPLE.read_text() + "# edited")
    del sys.modules[find_method(f"{file}:ACE").__module__]  # as in a new process
    resumed = learn([*support.records(3, start=60), support.END], method=f"{file}:ACE")
    assert resumed["method_sha256"] == first["method_sha256"] is not None
    assert "the method's file has changed" in caplog.text


def test_what_a_method_does_not_choose_is_as_in_er():
    class Balanced(onstream.Method):
        step = None

        @staticmethod
        def defaults(settings):
            return {"long_policy": "balanced"}

    ours, er = (onstream.Learner(method=m, image_size=8).settings for m in (Balanced, "er"))
    assert {name for name in er if ours[name] != er[name]} == {"method", "long_policy"}


def test_a_method_can_read_a_built_in_method_s_setting_and_declare_one_of_the_same_name():
    class Mine(ER):
        class Settings(onstream.Method.Settings):
            temperature: float = onstream.setting(2.0, "Softens the targets.", low=0)

        def step(self, batch):
            seen.append((self.settings.mu, self.settings.temperature))
            super().step(batch)

    seen = []
    learner = onstream.Learner(method=Mine, mu=99, updates_per_sample=1, **support.TINY)
    learner.learn_one(support.pixels("red"), "red")
    assert seen == [(99, 2)]
