"""Preset `fine-tuned`."""

import numpy as np
import onnxruntime
import pytest
import torch

import blots
import support
from onstream.comparison.cost import sample_flops
from onstream.exporting import write_onnx
from onstream_core.snapshots import archive
from onstream_core.snapshots.store import Snapshot, SnapshotStore
from onstream_core.wire.records import Marker, Relabel, Remove, Retire, Sample, Split, id_key
from onstream_learner.evaluation.assessing import assess
from onstream_learner.methods import METHODS
from onstream_learner.methods.frozen import Frozen
from onstream_learner.resolving import resolve, resolve_relearning, resume, resume_experiment

LABELS = ["good", *blots.DEFECTS]
IMAGES = np.stack([blots.part(LABELS[n % 4], 1000 + n) for n in range(80)])
GRADIENT_METHODS = [name for name in METHODS if name != "frozen"]


def samples(count, start=0, split=Split.TRAIN):
    numbers = range(start, start + count)
    images = (support.encode(blots.part(LABELS[n % 4], n)) for n in numbers)
    pairs = zip(numbers, images, strict=True)
    return [Sample(str(n), image, LABELS[n % 4], split) for n, image in pairs]


@pytest.fixture(scope="module")
def learn(dinov2):
    def learn(items, **values):
        common = {"preset": "fine-tuned", "backbone": dinov2, "image_size": 32}
        return support.learner([item.record() for item in items], **common | values)

    return learn


@pytest.fixture(scope="module")
def tuned(learn):
    return learn([*samples(40, 500, Split.TEST), *samples(100), Marker.END])


def accuracy(model, images):
    return np.mean(model.predict(images).argmax(1) == np.arange(len(images)) % 4)


def test_the_trained_head_finds_small_defects_that_the_ridge_head_misses(tuned):
    encoded = np.stack([*map(tuned.method.encode, IMAGES)])
    ridge = accuracy(Frozen.predictor(tuned.method, tuned.known.rows), encoded)
    assert accuracy(tuned.model(), IMAGES) > max(ridge + 0.05, 0.9)
    assert tuned.scoreboard.history.a_last > 0.8
    assert assess(tuned.model(), tuned.material()).notes.findings.accuracy.value > 0.8


def test_the_ridge_head_carries_the_start(learn):
    first = learn(samples(4))
    encoded = np.stack([*map(first.method.encode, IMAGES)])
    ridge = Frozen.predictor(first.method, first.known.rows).predict(encoded).argmax(1)
    assert np.mean(first.model().predict(IMAGES).argmax(1) == ridge) > 0.95


def test_the_memory_holds_as_many_tokens_as_its_bytes_allow(tuned):
    budget, one = 40 * 32 * 32 * 3, 8 * 8 * 32
    assert budget - one < tuned.method.trainer.memory_bytes <= budget
    assert sum(tuned.method.stats().in_memory) == budget // one


@pytest.mark.parametrize("method", GRADIENT_METHODS)
def test_each_method_resumes_exactly_through_corrections(learn, method):
    values = {"method": method, "updates_per_sample": 0.5, "retrain_every": 10}
    late = [Relabel("1", "chip"), Remove("2"), *samples(6, 20), Retire("moss"), Marker.END]
    learner = learn([*samples(4, 500, Split.TEST), *samples(14)], **values)
    tree = {"state": learner.state(), "held_out": learner.scoreboard.held_out.state()}
    resumed = learn([], **values).restore(**archive.decode(archive.encode("x", tree), "x", "it"))
    for item in late:
        learner.apply(item.record()), resumed.apply(item.record())
    assert learner.updates > 0
    assert learner.classes == ("good", "rust", "ink", "chip")
    assert support.weights(resumed) == support.weights(learner)
    assert learner.method.row_of(id_key("2")) is None


@pytest.mark.parametrize("method", ["ucl-sdp", "icarl"])
def test_torch_a_snapshot_and_an_export_all_give_the_same_answers(learn, method, storage, tmp_path):
    learner = learn(samples(24), method=method)
    method, rows, model = learner.method, learner.known.rows, learner.model()
    _, _, patches = outputs = model.run(IMAGES[:8])
    trained = torch.tensor(method._trained_head(rows).logits(patches)).softmax(1)
    assert trained.numpy() == pytest.approx(method.trainer.model(rows).predict(patches), abs=1e-3)
    store = SnapshotStore(storage)
    stored = store.load(store.save(Snapshot(1, 24, model))).model
    np.testing.assert_array_equal(stored.predict(IMAGES[:8]), outputs.probabilities)
    write_onnx(stored, tmp_path / "m.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"pixels": IMAGES[:8]}
    )
    assert exported == pytest.approx(outputs.probabilities, abs=1e-3)


def test_the_head_trains_on_the_device(learn, device):
    learner = learn(samples(12), device=device)
    assert learner.method.trainer.store.images.device.type == device
    assert learner.model().is_finite()


def test_a_state_of_the_preset_as_it_was_keeps_its_settings(dinov2, tmp_path):
    given = {"preset": "fine-tuned", "backbone": dinov2, "device": "cpu"}
    was = {"features": "last", "image_size": 16, "trained_share": 0.25, "backbone_rate": 0.03}
    was |= {"memory": 1000, "updates_per_sample": 0.25, "mu": 2500.0, "learning_rate": 1e-3}
    was |= {"eval_every": 500, "id_window": 200_000}
    saved = vars(resolve(given | was))
    for settings in resume(given, saved, tmp_path), resume_experiment(given, saved):
        assert was.items() <= vars(settings).items()
    assert resolve_relearning({}, saved) == settings
    assert resolve_relearning(given, saved) == resolve(given)


def test_relearning_keeps_a_large_size_and_drops_a_normal_class_that_cannot_be_used(dinov2):
    for size, expected in (16, 32), (64, 64):
        saved = vars(resolve({"preset": "pretrained", "backbone": dinov2, "image_size": size}))
        assert (settings := resolve_relearning({"normal": "ok"}, saved)).image_size == expected
    assert (
        resolve_relearning({"preset": "fine-tuned", "backbone": dinov2}, vars(settings)).normal
        == "ok"
    )
    assert resolve_relearning({"preset": "cpu"}, vars(settings)).normal is None


def test_the_estimate_of_its_flops_is_near_the_count(tuned):
    assert sample_flops(tuned.settings) == pytest.approx(tuned.method.flops / 100, rel=0.1)
