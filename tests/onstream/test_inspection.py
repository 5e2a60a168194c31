"""A normal class, and heat maps, from Python."""

import copy

import numpy as np
import onnxruntime
import pytest

import blots
import onstream
from blots import part, parts
from onstream.exporting import write_onnx
from onstream_learner.methods import patch_bank

NEW = 1000  # a seed that was not taught


@pytest.fixture(scope="module")
def from_good(dinov2):
    return blots.learner(dinov2, {"good": 60}, normal="good")


@pytest.fixture(scope="module")
def labelled(dinov2):
    return blots.learner(dinov2, {"good": 60, "rust": 25}, normal="good")


def abnormal_share(learner, images, **options):
    return np.mean([answer.abnormal for answer in learner.answer_many(images, **options)])


def peak(heat):
    assert 0 <= heat.min() < heat.max() <= 1
    return np.unravel_index(heat.argmax(), heat.shape)


def test_good_parts_alone_find_a_defect_and_show_where(from_good):
    assert abnormal_share(from_good, parts("good", 60, NEW)) <= 0.1
    for seed in range(NEW, NEW + 5):
        answer = from_good.answer_one(image := part("rust", seed))
        assert (answer.abnormal, answer.verdict) == (True, "unknown")
        assert 0.5 < answer.abnormality < 1
        assert peak(from_good.heat_map(image)) == blots.place(seed)
    assert len(answer) == 4


def test_it_waits_for_twenty_photos_of_different_parts(dinov2):
    learner = blots.learner(dinov2, {"good": 19}, normal="good")
    assert learner.answer_one(part("rust")).abnormal is None
    assert learner.report().inspection.photos_needed == 1
    learner.learn_one(part("good", 19), "good")
    assert learner.answer_one(part("rust", NEW)).abnormal
    one_part = blots.learner(dinov2, {}, normal="good")
    one_part.learn_many(parts("good", 30), ["good"] * 30, ["the same"] * 30)
    assert one_part.report().inspection.photos_needed == 2


def test_a_mistyped_normal_class_is_pointed_out(dinov2):
    assert "mean --normal 'good'?" in str(
        blots.learner(dinov2, {"good": 3}, normal="Good").report()
    )


@pytest.mark.parametrize(("burst", "are_named"), [(4, True), (4, False), (30, False)])
def test_exposures_of_one_part_do_not_lower_the_threshold(dinov2, burst, are_named):
    learner = blots.learner(dinov2, {}, normal="good")
    for seed in range(20 if burst == 4 else 8):
        exposures = [part("good", seed, n) for n in range(burst)]
        learner.learn_many(exposures, ["good"] * burst, [seed] * burst if are_named else None)
    assert abnormal_share(learner, parts("good", 60, NEW)) <= 0.25
    assert len(set(learner._judge.assessment.scored.groups)) == seed + 1


def test_two_variants_of_a_product_are_not_two_parts(dinov2):
    learner = blots.learner(dinov2, {}, normal="good")
    learner.learn_many(
        [*parts("good", 40), *(p // 2 for p in parts("good", 40, 40))], ["good"] * 80
    )
    assert abnormal_share(learner, parts("rust", 10, NEW)) == 1


def test_labelled_defects_are_classes_and_a_new_kind_is_still_caught(labelled):
    assert abnormal_share(labelled, parts("ink", 10, NEW)) == 1
    assert abnormal_share(labelled, parts("rust", 10, NEW)) == 1
    found = labelled.report(max_miss=0.1).inspection
    assert (found.missed.value, found.missed.count, found.defects_needed) == (0, 25, 0)
    assert found.false_alarms.value <= 0.05 < found.false_alarms.high
    assert labelled.report(max_miss=0.01).inspection.defects_needed >= 138


def test_a_correction_reaches_the_detector(dinov2):
    learner = blots.learner(dinov2, {"good": 40}, normal="good")
    before, question = learner.answer_one(part("rust", NEW)).abnormality, part("rust", NEW)
    for key, image in enumerate(parts("rust", 10)):
        learner._core.take(image, "good", key)
    learner._judge = None
    assert learner.answer_one(question).abnormality < before - 0.1
    for key in range(10):
        learner._core.remove(key)
    learner._judge = None
    assert learner.answer_one(question).abnormality == before


def test_a_full_bank_keeps_most_room_for_the_normal_class(dinov2, monkeypatch):
    monkeypatch.setattr(patch_bank, "MOST_PHOTOS", 30)
    counts = {"good": 40, "rust": 20, "moss": 20, "ink": 20}
    found = blots.learner(dinov2, counts, normal="good").report().inspection
    assert (found.false_alarms.count, found.missed.count) == (20, 10)


def test_a_copy_and_an_export_give_the_same_abnormality(labelled, tmp_path):
    images = [part(label, NEW) for label in ("good", "rust", "ink")]
    expected = [answer.abnormality for answer in labelled.answer_many(images)]
    assert [a.abnormality for a in copy.deepcopy(labelled).answer_many(images)] == expected
    judge = labelled._judge
    for likeness in judge.detector.likeness, np.ones_like(judge.detector.likeness):
        judge = copy.copy(judge)
        bias = judge.detector.bias.clip(0) if likeness.all() else judge.detector.bias
        judge.detector = judge.detector._replace(likeness=likeness, bias=bias)
        write_onnx(judge.model, tmp_path / "m.onnx", None, judge.detector, judge.threshold)
        session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
        (exported,) = session.run(["abnormality"], {"pixels": np.stack(images)})
        served = [seen.abnormality for seen in judge.look(judge.model.run(np.stack(images)))]
        assert exported == pytest.approx(served, abs=1e-3)


@pytest.mark.parametrize("preset", ["pretrained", "fine-tuned"])
def test_an_ordinary_answer_s_map_shows_what_it_rests_on(dinov2, preset):
    learner = blots.learner(dinov2, {"rust": 40, "ink": 40}, preset=preset)
    hits = [peak(learner.heat_map(part("ink", s))) == blots.place(s) for s in range(NEW, NEW + 20)]
    assert np.mean(hits) >= 0.3  # of 64 places


def test_a_network_that_trains_has_a_map_too():
    learner = onstream.Learner(preset="cpu", device="cpu", image_size=12, updates_per_sample=1)
    images = np.full((2, 12, 12, 3), 120, np.uint8)
    images[0, :2, 4:6], images[1, :2, 4:6] = (255, 0, 0), (0, 0, 255)
    learner.learn_many([*images] * 20, [0, 1] * 20)
    assert peak(learner.heat_map(images[0])) == (0, 2)


def test_a_network_that_trains_cannot_have_a_normal_class():
    with pytest.raises(onstream.SettingError, match="use preset pretrained or fine-tuned"):
        onstream.Learner(preset="cpu", normal="good")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_other_backbones_give_patches_too(kind, request):
    learner = blots.learner(request.getfixturevalue(kind), {"good": 30}, normal="good")
    good, red = learner.answer_many([part(seed=NEW), np.full((32, 32, 3), (255, 0, 0), np.uint8)])
    assert (good.abnormal, red.abnormal) == (False, True)
