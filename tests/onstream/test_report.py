"""`onstream.Report`."""

import pytest

import onstream
import support

ODD = "[bold]:smile:"  # rich's markup, which must stay text


@pytest.fixture(scope="module")
def learner(dinov2):
    learner = onstream.Learner(preset="pretrained", backbone=dinov2, device="cpu", normal="red")
    for colour, label, count in ("red", "red", 24), ("green", "green", 12), ("blue", ODD, 4):
        learner.learn_many([support.pixels(colour, n) for n in range(count)], [label] * count)
    return learner


def test_its_plain_data_is_the_api_s_json(learner, api):
    report = learner.report()
    api.announce(1, learner._judge.model, learner._judge.assessment)
    assert report.inspection.curve
    assert report.to_dict() | {"model_version": 1} == api.get("/report").json()


def test_its_text_is_for_reading(learner):
    report = learner.report(max_miss=0.01)
    lines = str(report).splitlines()
    assert f"Teach about {report.labels_needed} more photos" in lines[0]
    assert f"False alarms: {report.inspection.false_alarms}" in lines
    assert any("promise --max-miss 0.01" in line for line in lines)
    assert [ODD, "4"] in [line.split()[:2] for line in lines]
    assert lines[lines.index("Need photos:") + 1] == f"  {ODD}"


def test_there_is_none_before_anything_is_learned():
    with pytest.raises(onstream.StateError, match="nothing has been learned"):
        onstream.Learner(**support.TINY).report()
