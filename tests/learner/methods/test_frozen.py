"""Frozen and pretrained backbones. All but the last test use tiny ones that are built here."""

import json
import os
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner

import onstream
import support
from backbones import MEAN, STD
from commands import Command, wait_for
from onstream.cli.main import cli
from onstream_core.networks.pretrained import Pretrained
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Announcement
from onstream_core.wire.records import Split, id_key
from onstream_learner.evaluation import calibration
from onstream_learner.methods.ridge import Ridge
from onstream_learner.resolving import resolve

FROZEN = {"method": "frozen", "holdout": 0}


def test_a_backbone_gets_its_own_size_weights_and_normalisation(vit, resnet):
    import transformers

    assert [resolve({"backbone": name}).image_size for name in (vit, resnet)] == [8, 16]
    image = support.pixels("red")
    plain = torch.tensor((image / 255 - MEAN) / STD).float().permute(2, 0, 1)[None]
    reference = transformers.ViTForImageClassification.from_pretrained(vit).eval().vit(plain)
    features = support.learner(backbone=vit, features="last", **FROZEN).method.encode(image)
    assert features == pytest.approx(reference.last_hidden_state[0, 0].tolist(), abs=0.002)


@pytest.mark.parametrize("method", ["ucl-sdp", "mir", "scr"])
def test_a_backbone_is_fine_tuned_repeatably_and_served_without_its_files(
    vit, method, tmp_path, learn, bus, storage
):
    folder = shutil.copytree(vit, tmp_path / "vit")
    values = {"backbone": str(folder), "method": method, "candidates": 6}
    result = learn(support.stream(), **values)
    again = support.learner(support.stream(), **values)
    assert (result["weights_sha256"], result["updates_dropped"]) == (support.weights(again), 0)
    tuned, original = again.model().network.backbone, Pretrained.load(vit)
    assert not torch.equal(next(tuned.parameters()), next(original.parameters()))
    shutil.rmtree(folder)
    served, image = (
        SnapshotStore(storage).load(bus.latest(Announcement)).model,
        support.pixels("red"),
    )
    assert served.predict(image[None]) == pytest.approx(
        again.model().predict(image[None]), abs=1e-5
    )


def test_a_timm_backbone_is_fine_tuned(resnet):
    learner = support.learner(support.records(8), backbone=resnet, image_size=16, holdout=0)
    assert (learner.updates, learner.model().is_finite()) == (2, True)


def test_the_order_of_arrival_makes_no_difference_and_one_sample_teaches_a_class():
    stream = [
        *(support.record(c, n) for c in ("red", "green") for n in range(20)),
        support.record("blue", 0),
    ]
    unseen = np.stack([support.pixels(colour, 999) for colour in support.COLOURS])
    forward, backward = (support.learner(s, **FROZEN).model() for s in (stream, stream[::-1]))
    assert forward.predict(unseen).argmax(1).tolist() == [0, 1, 2]
    assert backward.predict(unseen)[:, ::-1] == pytest.approx(forward.predict(unseen), abs=1e-4)


def test_a_remembered_sample_can_be_subtracted_also_after_a_restart():
    stream = support.records(12)
    learner = support.learner(stream, **FROZEN)
    resumed = support.learner(**FROZEN).restore(
        learner.state(), learner.scoreboard.held_out.state()
    )
    resumed.method.remove(id_key("green-4"))
    without = support.learner(stream[:4] + stream[5:], **FROZEN)
    torch.testing.assert_close(resumed.method.sums.solve(), without.method.sums.solve())


def test_the_features_kept_have_their_own_cap_which_defaults_to_the_id_window():
    stream = support.records(12)
    assert len(support.learner(stream, id_window=5, **FROZEN).method.remembered) == 5
    learner = support.learner([*stream, stream[0]], max_features=4, **FROZEN)
    assert (len(learner.method.remembered), learner.samples_repeated) == (4, 1)
    saved = learner.state(), learner.scoreboard.held_out.state()
    smaller = support.learner(max_features=1, **FROZEN).restore(*saved)
    assert [*smaller.method.remembered] == [id_key("blue-11")]


def test_each_image_passes_through_a_frozen_backbone_once():
    learner, passes = support.learner(eval_every=1, **FROZEN), []
    learner.method.encoder.backbone.register_forward_hook(lambda _, x, __: passes.append(len(x[0])))
    for record in support.stream():
        learner.apply(record)
    assert (passes, learner.scoreboard.history.a_last) == ([1] * 62, 1)


@pytest.mark.parametrize(
    "choice",
    [{"features": "last"}, {"precision": "float32"}, pytest.param({}, marks=pytest.mark.slow)],
    ids=["last", "torch", "onnx"],
)
def test_a_frozen_backbone_is_stored_once_and_checked_on_resuming(
    choice, vit, tmp_path, learn, storage
):
    folder = shutil.copytree(vit, tmp_path / "vit")
    for start in 0, 10:
        learn([*support.records(10, start), support.END], backbone=str(folder), **FROZEN, **choice)
    assert len([*storage.state_folder.glob("snapshots/*/backbones/*")]) == 1
    snapshots = [*storage.state_folder.glob("snapshots/*/*.safetensors")]
    assert len(snapshots) > 1
    stored = {n for n in safetensors.torch.load_file(snapshots[0]) if n.startswith("weights/")}
    assert stored == {"weights/head.weight", "weights/head.bias"}
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    safetensors.torch.save_file(
        {k: v + 1 for k, v in weights.items()}, folder / "model.safetensors"
    )
    with pytest.raises(onstream.StateError, match="not those that were learned with"):
        learn(backbone=str(folder), **FROZEN, **choice)


def test_the_head_is_the_ridge_regression_that_cross_validation_prefers():
    """Against the textbook's formulas, on all the samples at once."""
    rng, labels = np.random.default_rng(0), np.arange(30) % 3
    points = (rng.normal(size=(3, 12))[labels] + 2 * rng.normal(size=(30, 12))).astype(np.float32)
    sums = Ridge(12)
    for point, label in zip(points, labels, strict=True):
        sums.add(point, label)
    x, y = points - points.mean(0), np.eye(3)[labels] - 1 / 3

    def fit(penalty):
        hat = x @ np.linalg.solve(x.T @ x + penalty * (x**2).sum() / 12 * np.eye(12), x.T)
        return ((y - hat @ y) ** 2).sum() / (30 - 1 - hat.trace()) ** 2, penalty, hat @ y + 1 / 3

    _, penalty, scores = min(map(fit, np.logspace(-3, 2, 21)))
    assert 0.01 < penalty < 10
    weight, bias = sums.solve()
    assert points @ weight.T + bias == pytest.approx(10 * scores, abs=1e-3)


def test_calibration_finds_the_temperature_and_measures_what_is_left():
    torch.manual_seed(0)
    logits = 2 * torch.randn(2000, 4)
    truth = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert calibration.calibration_error((4 * logits).softmax(1).numpy(), truth.numpy()) > 0.15
    fit = calibration.calibrate((4 * logits).numpy(), truth.numpy())
    assert (fit.temperature, fit.error) == (pytest.approx(4, rel=0.15), pytest.approx(0, abs=0.04))
    sure = np.array([[0.9, 0.1]] * 2 + [[0.6, 0.4]] * 2)
    assert calibration.calibration_error(sure, np.array([0, 0, 0, 1])) == pytest.approx(0.1)


def test_the_served_confidence_is_the_calibrated_one():
    """A quarter of the held-out labels are wrong, so no answer deserves more than 75%."""
    pair = ["red", "blue"]
    tests = [
        support.record(pair[n % 2], n, Split.TEST, pair[(n + (n % 8 < 2)) % 2]) for n in range(80)
    ]
    train = [support.record(pair[n % 2], n) for n in range(100, 140)]
    plain, calibrated = (
        support.learner([*s, support.END], **FROZEN) for s in (train, tests + train)
    )
    image = support.pixels("red", 999)[None]
    assert plain.model().predict(image)[0, 0] > 0.99
    assert calibrated.model().predict(image)[0, 0] == pytest.approx(0.75, abs=0.12)
    assert calibrated.scoreboard.history.calibration_error < 0.12


@pytest.mark.parametrize(
    ("values", "reason"),
    [({"backbone": "./nowhere"}, "does not exist"), ({"backbone": "convnte"}, "unknown backbone")],
)
def test_a_mistaken_backbone_is_named(values, reason):
    with pytest.raises(onstream.SettingError, match=reason):
        onstream.Learner(**values)


@pytest.mark.parametrize("method", ["ucl-sdp", "frozen"])
def test_a_size_that_the_backbone_cannot_take_is_named(vit, method):
    with pytest.raises(onstream.SettingError, match="cannot take images of 12 pixels"):
        onstream.Learner(backbone=vit, image_size=12, method=method)


@pytest.mark.processes
@pytest.mark.slow
def test_offline_with_no_cached_model_names_the_fix(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    command = Command(tmp_path, 0, "up", "--port=0", env=environment)
    assert command.finish() == 2
    line = command.output.splitlines()[-1]
    assert "facebook/dinov2-small is not cached" in line
    assert "--backbone FOLDER" in line
    assert "--preset cpu" in line


def test_predict_answers_for_files_and_folders_and_names_a_bad_one(learn, storage, tmp_path):
    learn(support.stream(), **FROZEN)
    (folder := tmp_path / "new").mkdir()
    for colour in "blue", "red":
        (folder / f"[{colour}].png").write_bytes(support.png(colour, 999))
    (folder / "notes.txt").write_text("no image")
    args = ["predict", "--state", storage.state, str(folder)]
    answers = json.loads(CliRunner().invoke(cli, [*args, "--json"]).stdout)
    assert [answer["label"] for answer in answers] == ["blue", "red"]
    shutil.rmtree(storage.state_folder / "snapshots")  # as after `run`
    shown = CliRunner().invoke(cli, [*args, str(folder / "notes.txt")])
    assert (shown.exit_code, "[blue].png" in shown.stdout) == (2, True)
    assert "notes.txt: not an image" in shown.stderr


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ours", "means", "int8", "float32"])
def test_the_exported_model_answers_the_same_in_onnxruntime(
    kind, vit, learn, bus, storage, tmp_path
):
    import onnxruntime

    values = {
        "ours": {},
        "means": {"head": "means"},
        "int8": FROZEN | {"backbone": vit},
        "float32": FROZEN | {"backbone": vit, "precision": "float32"},
    }[kind]
    learn(support.stream(), **values)
    args = ["export", "--state", storage.state, "--out", tmp_path / "m.onnx"]
    assert CliRunner().invoke(cli, args, catch_exceptions=False).exit_code == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    model = SnapshotStore(storage).load(bus.latest(Announcement)).model
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == [*model.classes]
    side = json.loads(metadata["preprocessing"])["size"]
    for count in 1, 5:
        pixels = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
        assert session.run(None, {"pixels": pixels})[0] == pytest.approx(
            model.predict(pixels), abs=1e-3
        )


@pytest.mark.slow
@pytest.mark.processes
def test_the_preset_learns_watched_photos_and_a_class_that_is_taught(start, tmp_path):
    """With the real backbone, which is downloaded."""
    demo = support.demo_images()
    for label in "bag", "trouser":
        (tmp_path / "photos" / label).mkdir(parents=True)
    up = start(
        "up", "--preset=pretrained", "--data=photos", "--watch", "--port=0", "--set=threads=1"
    )
    client = up.client()
    for label in "bag", "trouser":
        for n, image in enumerate(demo[label][:3]):
            (tmp_path / "photos" / label / f"{n}.png").write_bytes(image)
    for image in demo["sneaker"][:5]:
        client.post("/learn?label=sneaker", content=image).raise_for_status()

    def answer(label):
        return client.post("/predict", content=demo[label][9]).json()

    wait_for(lambda: answer("bag").get("samples_seen") == 11)
    assert [answer(label)["label"] for label in ("bag", "trouser", "sneaker")] == [
        "bag",
        "trouser",
        "sneaker",
    ]
    up.ctrl_c()
    assert up.finish() == 0
