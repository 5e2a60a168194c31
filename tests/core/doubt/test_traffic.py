import pytest

from onstream_core.doubt import traffic as traffic_module
from onstream_core.doubt.report import ModelReport
from onstream_core.doubt.traffic import Cameras, Traffic
from onstream_core.wire.tally import Audit, Counts
from scenes import Scenes, ask, bursts, judge_of, scenes

TAUGHT = scenes(200, seed=1)
SPACE = "made up"


@pytest.fixture(scope="module")
def judge():
    return judge_of(TAUGHT)


def report(judge, cameras):
    return ModelReport.on(judge, 1, Counts(), cameras)


def audits(right, time=1.0, camera="", space=SPACE):
    """Of clear answers, which came with no sample."""
    return [Audit(n, each, 0.9, 0.1, space, -1, time, camera) for n, each in enumerate(right)]


def test_traffic_like_the_taught_photos_is_sure_and_never_shifted(judge):
    cameras = Cameras()
    for turn in range(6):
        verdicts = ask(cameras[""], judge, scenes(50, seed=10 + turn))
        assert verdicts.count("sure") > 30
        found = report(judge, cameras)
        assert (found.shifted, found.labels_needed, found.can_be_sure) == (False, 0, True)
        assert (found.accuracy.value, found.accuracy.source) == (1, "similar photos")


def test_photos_that_come_class_by_class_are_no_shift(judge):
    traffic = Traffic()
    for name in "cup", "key":
        assert ask(traffic, judge, scenes(80, 2, [name])).count("sure") > 50
    assert not traffic.summary.is_shifted


def test_a_shift_withdraws_sure_and_the_accuracy_on_its_camera_alone(judge):
    cameras = Cameras()
    ask(cameras["door"], judge, scenes(300, 2))
    assert "sure" not in ask(cameras["door"], judge, scenes(50, 3, style="cartoon"), 301)[15:]
    assert ask(cameras["belt"], judge, scenes(50, 4)).count("sure") > 30
    found = report(judge, cameras)
    assert (found.shifted, found.accuracy, found.progress) == (True, None, None)
    belt, door = found.cameras
    assert (belt.shifted, belt.accuracy.value, belt.labels_needed) == (False, 1, 0)
    assert (door.shifted, door.can_be_sure, door.labels_needed) == (True, False, 30)
    assert cameras.to_audit(judge) == {"door": pytest.approx(310, abs=20)}


def test_audits_bring_an_accuracy_back_until_the_next_shift(judge):
    cameras, cartoons = Cameras(), scenes(100, 3, style="cartoon")
    ask(cameras[""], judge, cartoons)
    labelled = TAUGHT.then(Scenes(cartoons.features[-40:], cartoons.labels[-40:]))
    unaudited = report(judge_of(labelled), cameras)
    assert (unaudited.shifted, unaudited.accuracy) == (False, None)

    drawn = [Audit(n, False, 0.1, 0.5, SPACE, 200 + n, 61.0 + n) for n in range(40)]
    found = report(audited := judge_of(labelled, drawn), cameras)
    # They were served wrong, but the model that has learned the others answers each one right.
    assert (found.accuracy.value, found.accuracy.count, found.accuracy.source) == (1, 40, "audits")
    assert "sure" in ask(cameras[""], audited, scenes(50, 4, style="cartoon"), 101)

    assert "sure" not in ask(cameras[""], audited, scenes(50, 5, style="sketch"), 151)[15:]
    found = report(audited, cameras)
    assert (found.shifted, found.accuracy, found.labels_needed) == (True, None, 30)


def test_an_easy_common_class_does_not_vouch_for_a_bad_one():
    classes = ["cup"] * 20 + ["key"] * 20 + ["lime", "lemon"]
    judge, asked = judge_of(scenes(840, 1, classes)), scenes(420, 2, classes)
    verdicts = ask(Traffic(), judge, asked)
    sure = [
        label for label, verdict in zip(asked.labels, verdicts, strict=True) if verdict == "sure"
    ]
    assert len(sure) > 300
    assert {*sure} == {"cup", "key"}


@pytest.mark.parametrize(
    ("given", "stays_sure"),
    [
        (audits([False] * 2), False),
        (audits([True] * 300 + [False] * 4), False),
        (audits([False] + [True] * 30), True),
        (audits([False] * 9, camera="another"), True),
        (audits([False] * 9, space="another backbone"), True),
    ],
)
def test_a_few_wrong_audits_of_its_own_withdraw_sure_at_once(judge, given, stays_sure):
    assert "sure" in ask(traffic := Traffic(), judge, scenes(60, 2))
    assert ("sure" in ask(traffic, judge_of(TAUGHT, given), scenes(5, 3))) == stays_sure


def test_audits_that_contradict_the_taught_photos_replace_their_accuracy():
    judge = judge_of(TAUGHT, audits([False] * 12))
    ask((cameras := Cameras())[""], judge, scenes(60, 2))
    assert (report(judge, cameras).accuracy.value, report(judge, cameras).can_be_sure) == (0, False)


def test_the_first_photos_of_a_shifted_batch_are_not_sure_either(judge):
    sightings = judge.look(judge.model.run(scenes(60, 3, style="cartoon").features))
    assert "sure" not in [each.verdict for each in Traffic().answer_all(judge, sightings)]


@pytest.mark.parametrize("taught", [scenes(100, 1, ["cup"]), scenes(4, 1)], ids=["1 class", "few"])
def test_too_little_evidence_gives_no_accuracy_and_nothing_sure(taught):
    judge, cameras = judge_of(taught), Cameras()
    assert "sure" not in ask(cameras[""], judge, scenes(60, 2, taught.labels))
    found = report(judge, cameras)
    assert (found.accuracy, found.estimates, found.can_be_sure) == (None, (), False)


def test_a_shift_is_remembered_without_its_photos(judge):
    ask((cameras := Cameras())["door"], judge, scenes(50, 3, style="cartoon"))
    restarted = Cameras(cameras.summaries())
    assert report(judge, restarted).shifted
    assert "sure" not in ask(restarted["door"], judge, scenes(10, 2), 51)
    ask(restarted["door"], judge, scenes(40, 4), 61)
    assert not report(judge, restarted).shifted


def test_a_camera_that_has_gone_quiet_no_longer_counts(judge):
    ask((cameras := Cameras())["old"], judge, scenes(50, 3, style="cartoon"))
    ask(cameras["new"], judge, scenes(50, 2), 100 + traffic_module.IDLE_FOR)
    assert [each.camera for each in report(judge, cameras).cameras] == ["new"]


def test_the_number_of_cameras_has_a_cap(judge):
    cameras, photo = Cameras(), scenes(1, 2)
    for n in range(100):
        ask(cameras[str(n)], judge, photo)
    assert len(cameras.summaries()) == traffic_module.MAX_CAMERAS


@pytest.mark.parametrize("length", [10, 20])
def test_bursts_of_familiar_photos_are_no_shift(judge, length):
    traffic = Traffic()
    for turn in range(8):
        ask(traffic, judge, bursts(scenes(5, 20 + turn), length))
        assert not traffic.standing(judge).shifted


def test_repeating_an_unfamiliar_photo_does_not_make_it_sure(judge):
    odd = (scenes(1, seed, style="cartoon") for seed in range(20))
    series = [ask(Traffic(), judge, bursts(photo, 30)) for photo in odd]
    assert {verdicts[-1] for verdicts in series if verdicts[0] == "unsure"} == {"unsure"}


def test_a_camera_with_hard_photos_does_not_get_the_accuracy_of_easy_ones():
    judge = judge_of(scenes(420, 1, ["cup"] * 6 + ["key"] * 6 + ["lime", "lemon"]))
    ask((cameras := Cameras())["door"], judge, scenes(20, 2, ["lime", "lemon"]))
    found = report(judge, cameras)
    assert (found.accuracy, found.labels_needed, found.can_be_sure) == (None, 30, False)


@pytest.mark.parametrize("wrong_audits", [0, 12])
def test_a_shift_that_passes_leaves_things_as_they_were(wrong_audits):
    judge, traffic = judge_of(TAUGHT, audits([False] * wrong_audits)), Traffic()
    ask(traffic, judge, scenes(40, 3, style="cartoon"), 10)
    assert traffic.standing(judge).shifted
    assert ("sure" in ask(traffic, judge, scenes(100, 2), 50)) == (not wrong_audits)
    assert traffic.standing(judge).accuracy.value == (0 if wrong_audits else 1)


def test_audits_of_a_shift_keep_counting_while_photos_keep_coming():
    judge, traffic = judge_of(TAUGHT, audits([True] * 20, time=30.0)), Traffic()
    ask(traffic, judge, scenes(300, 3, style="cartoon"))
    assert traffic.standing(judge).labels_needed == 10


def test_after_a_restart_labels_end_a_shift_and_an_old_model_s_accuracy_is_dropped(judge):
    cameras, cartoons = Cameras(), scenes(40, 3, style="cartoon")
    ask(cameras["door"], judge, cartoons)
    drawn = [Audit(n, True, 0.1, 0.5, SPACE, 200 + n, 40.0, "door") for n in range(40)]
    found = report(judge_of(TAUGHT.then(cartoons), drawn), Cameras(cameras.summaries()))
    assert (found.shifted, found.accuracy.source) == (False, "audits")

    muddled = judge_of(TAUGHT._replace(labels=sorted(TAUGHT.labels)))
    ask((cameras := Cameras())["door"], muddled, scenes(200, 2))
    assert report(muddled, Cameras(cameras.summaries())).accuracy.value < 0.7
    assert report(judge, Cameras(cameras.summaries())).accuracy.value == 1
