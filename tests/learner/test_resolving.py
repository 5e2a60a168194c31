"""What the presets choose, and which changes of settings a resume accepts."""

from dataclasses import asdict
from pathlib import Path

import pytest

import support
from onstream.comparison import cost
from onstream_core.errors import SettingError, StateError
from onstream_core.wire.messages import Topic
from onstream_learner import resolving
from onstream_learner.config.presets import PRESETS
from onstream_learner.config.settings import METHOD_CHOICES, LearnerSettings
from onstream_learner.evaluation import Scoreboard
from onstream_learner.methods import METHODS, find_method
from onstream_learner.resolving import (
    changes,
    check_fit,
    free_on_resume,
    resolve,
    resume_experiment,
)

ACE = f"{support.ROOT / 'examples' / 'er_ace.py'}:ACE"
BASE = support.TINY | {"copy_every": 2, "retrain_every": 8, "importance_every": 1, "memory": 12}
# Another value for each setting that some method ignores.
OTHER_VALUES = {
    "id_window": 99,
    "batch_size": 4,
    "updates_per_sample": 0.5,
    "flops_per_sample": 1e7,
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "precision": "bfloat16",
    "cuda_graph": True,
    "adjust_logits": True,
    "average_over": 5,
    "head": "means",
    "train_head": False,
    "memory": 9,
    "compress_memory": True,
    "codec": "bc4",
    "short_memory": 3,
    "short_share": 0.9,
    "long_policy": "balanced",
    "long_draw": "turns",
    "backbone_rate": 0.5,
    "trained_share": 0.5,
    "crop": False,
    "flip": False,
    "cutmix": 1,
    "randaugment": 1,
    "magnitude": 30,
    "teacher": "none",
    "teacher_share": 0.3,
    "label_smoothing": 0.5,
    "confidence_every": 2,
    "fixed_lambda": 0.1,
    "mu": 20,
    "c2": 0.6,
    "confidence_window": 1,
    "confidence_from": "student",
    "lambda_rule": "paper",
    "eta_rule": "code",
    "lambda_scales_rate": True,
    "copy_every": 1,
    "der_alpha": 9,
    "der_beta": 9,
    "candidates": 5,
    "retrain_every": 5,
    "epochs": 3,
    "importance_every": 2,
    "temperature": 1,
    "features": "layers",
    "max_features": 2,
    "max_held_out": 1,
    "eval_every": 3,
    "knowledge_every": 3,
    "estimator": "definition",
    "max_curve": 4,
}


def resume(before, after):
    check_fit(
        resolve(BASE | before | after), asdict(resolve(BASE | before)), Path("state"), "relearn"
    )


@pytest.mark.parametrize(
    "values",
    [{"method": name} for name in METHODS]
    + [{"teacher": "periodic"}, {"teacher": "average"}, {"method": "er", "flops_per_sample": 5e6}],
    ids=str,
)
def test_the_settings_that_a_resume_ignores_change_no_weight(values):
    ignored = free_on_resume(resolve(BASE | values)) - {"preset"}
    changed = {name: OTHER_VALUES[name] for name in ignored}
    resume(values, changed)
    stream = [*support.records(14), support.END]
    usual, other = (support.learner(stream, **BASE | values | more) for more in ({}, changed))
    assert support.weights(other) == support.weights(usual)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"learning_rate": 0.1}),
        ({}, {"holdout": 0.5}),
        ({}, {"mu": 99}),
        ({"teacher": "periodic"}, {"copy_every": 5}),
        ({"method": "icarl"}, {"copy_every": 5}),
        ({"method": "der++"}, {"der_alpha": 0.1}),
        ({"method": "frozen"}, {"image_size": 16}),
        ({"method": ACE}, {"replay_weight": 2}),
        ({"method": ACE}, {"mu": 99}),  # A user's method may read it.
    ],
    ids=lambda values: ",".join(values),
)
def test_a_setting_that_shapes_the_weights_blocks_a_resume(before, after):
    with pytest.raises(StateError, match=rf"learned with {next(iter(after))}=\S+ \(now \S+\):"):
        resume(before, after)


def test_another_preset_with_the_same_training_values_resumes():
    resume({"preset": "demo"}, {"preset": "cpu", "updates_per_sample": 0.5, "mu": 600})
    resume({"method": ACE}, {"eval_every": 7})


def test_the_service_resumes_with_other_evaluation_settings(learn):
    first, second = support.stream(), [*support.records(9, start=200), support.END]
    learn(first)
    result = learn(second, eval_every=7, max_curve=4, der_alpha=0.1)
    assert result["weights_sha256"] == support.weights(support.learner(first + second))
    assert result["config"]["eval_every"] == 7


def test_a_service_keeps_the_saved_settings_that_are_not_given(tmp_path, caplog):
    saved = asdict(resolve({"device": "cpu", "preset": "demo", "method": "er", "memory": 77}))
    for given in {}, {"preset": "demo"}, {"method": "er"}:
        assert asdict(resolving.resume(given | {"device": "cpu"}, saved, tmp_path)) == saved
    assert "memory=77" in caplog.text
    for given in {"memory": 78}, {"preset": "cpu"}:
        with pytest.raises(StateError, match="memory=77"):
            resolving.resume(given, saved, tmp_path)


def test_a_saved_method_file_is_run_only_if_the_user_names_it(tmp_path):
    saved = asdict(resolve(BASE | {"method": ACE, "replay_weight": 2}))
    with pytest.raises(StateError, match="method="):
        resolving.resume(BASE, saved, tmp_path, keep_saved=True)
    assert resolving.resume(BASE | {"method": ACE}, saved, tmp_path).replay_weight == 2


@pytest.mark.parametrize(
    ("before", "given", "expected"),
    [
        ({"preset": "demo", "method": "er", "memory": 77}, {}, None),
        ({"preset": "demo", "method": "er", "memory": 77}, {"preset": "demo"}, None),
        ({"method": "er", "memory": 77}, {"image_size": 16}, None),
        ({"method": "finetune", "holdout": 0.3}, {"method": "der++"}, {"holdout": 0.3}),
        ({"preset": "sdp-cifar10", "method": "sdp"}, {"method": "er"}, {"preset": "sdp-cifar10"}),
        ({"preset": "demo", "method": "er", "memory": 77}, {"preset": "gpu"}, {"memory": 77}),
        ({"preset": "gpu"}, {"preset": "cpu"}, {}),
        ({"method": ACE}, {"method": "er"}, {}),
    ],
)
def test_relearning_keeps_the_saved_settings_that_nothing_given_decides(before, given, expected):
    saved = asdict(resolve({"preset": "cpu", "device": "cpu"} | before))
    found = resolving.resolve_relearning(given | {"device": "cpu"}, saved)
    as_new = {"preset": "cpu", "device": "cpu"} | (before if expected is None else expected) | given
    assert found == resolve(as_new)
    assert resolving.resume(given | {"device": "cpu"}, asdict(found), Path("state")) == found


def test_relearning_keeps_a_pretrained_backbone_until_another_is_named(vit, resnet):
    def relearned(**given):
        return resolving.resolve_relearning(given | {"device": "cpu"}, asdict(old))

    usual = {"preset": "pretrained", "backbone": vit, "holdout": 0.3, "device": "cpu"}
    old = resolve(usual)
    assert relearned() == relearned(backbone=f"{vit}/") == old
    assert relearned(backbone=resnet) == resolve(usual | {"backbone": resnet})
    assert relearned(method="ucl-sdp") == resolve(usual | {"method": "ucl-sdp"})
    assert relearned(preset="cpu") == resolve({"holdout": 0.3, "device": "cpu"})


def test_relearning_runs_a_saved_method_file_only_if_the_user_names_it():
    saved = asdict(resolve(BASE | {"method": ACE, "replay_weight": 2}))
    with pytest.raises(SettingError, match="name a method with --method"):
        resolving.resolve_relearning({}, saved)
    assert resolving.resolve_relearning({"method": ACE}, saved).replay_weight == 2


def test_an_unattended_service_needs_no_person(learn, tmp_path, caplog):
    learn([*support.records(3), support.END])
    other = {"bus": str(tmp_path / "another bus"), "preset": "gpu", "memory": 50}
    with support.bus_at(other) as bus:
        bus.publish(Topic.SAMPLES, [*support.records(3, start=3), support.END])
    result = learn(unattended=True, **other)
    assert (result["samples_seen"], result["config"]["memory"]) == (6, 40)
    assert "memory=40 (now 50)" in caplog.text


def test_a_comparison_still_counts_other_evaluation_settings_as_another_run():
    now, saved = (asdict(resolve(BASE | {"eval_every": n})) for n in (5, 7))
    assert changes(now, saved | {"device": "cuda"}) == ["eval_every=7 (now 5)"]


def test_at_preset_gpu_evaluation_costs_at_most_a_tenth_of_training():
    """The stream is the size of CIFAR, and the early evaluations count too."""
    settings, train, test = resolve({"preset": "gpu", "device": "cpu"}), 50_000, 10_000
    evaluations = 1 + sum(map(Scoreboard(settings).due, range(1, train + 1)))
    inference, _ = cost.count_flops(settings.backbone, settings.image_size)
    assert evaluations * test * inference <= 0.1 * train * cost.sample_flops(settings)


def test_sdp_s_presets_evaluate_as_often_as_the_paper():
    every = [PRESETS[name].common["eval_every"] for name in PRESETS if name.startswith("sdp-")]
    assert every == [100, 100, 200, 2000]


@pytest.mark.parametrize("name", METHODS)
def test_a_method_sets_defaults_only_for_settings_that_are_declared_so(name):
    assert find_method(name).defaults(LearnerSettings()).keys() <= {*METHOD_CHOICES}


@pytest.mark.parametrize("method", ["ucl-sdp", "er"])
def test_a_half_finished_run_keeps_the_codec_that_its_memory_is_in(method):
    given = support.TINY | {"method": method, "compress_memory": True}
    saved = vars(resolve(given | {"codec": "bc4"}))
    assert vars(resume_experiment(given, saved)) == saved
