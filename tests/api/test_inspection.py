"""A normal class, and heat maps, over HTTP and from the commands."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import blots
import support
from commands import wait_for
from home import Home
from onstream.cli.main import cli
from onstream_core.wire.records import Rename, Sample, Split
from onstream_learner.evaluation.assessing import assess


def png(label, seed):
    return support.encode(blots.part(label, seed))


def samples(label, seeds):
    return [Sample(f"{label}-{n}", png(label, n), label, Split.TRAIN).record() for n in seeds]


@pytest.fixture(scope="module")
def settings(dinov2):
    return {"method": "frozen", "backbone": dinov2, "image_size": 32}


@pytest.fixture(scope="module")
def inspecting(settings):
    records = [*samples("good", range(40)), *samples("rust", range(40, 65))]
    learner = support.learner([*records, Rename("good", "ok").record()], normal="good", **settings)
    return learner.model(), assess(learner.model(), learner.material())


def predict(api, label, seed, prefix="", **query):
    return api.post(f"{prefix}/predict", params=query, content=png(label, seed)).json()


def test_answers_say_whether_they_are_abnormal_and_where(api, inspecting):
    api.announce(1, *inspecting)
    good, bad = (predict(api, label, 1000, map=True) for label in ("good", "ink"))
    assert (good["abnormal"], bad["abnormal"]) == (False, True)
    assert good["abnormality"] < 0.5 < bad["abnormality"]
    assert np.unravel_index(np.argmax(bad["map"]), (8, 8)) == blots.place(1000)
    assert np.max(good["map"]) < 0.6 < np.max(bad["map"]) <= 1
    assert api.metrics()["onstream_abnormal_total",] == 1
    assert not {"advice", "map"} & predict(api, "good", 1001).keys()
    large = support.encode(Image.fromarray(blots.part()).resize((500, 400)))
    assert "--image-size 64" in api.post("/predict", content=large).json()["advice"]


def test_abnormal_photos_come_first_in_review_and_are_nobody_s_near_copies(api, inspecting):
    api.announce(1, *inspecting)
    for seed in range(1000, 1010):
        predict(api, "good", seed, id=f"good-{seed}")
    for seed in 1003, 1007:
        predict(api, "ink", seed, id=f"ink-{seed}")
    api.record_predictions()
    items = api.get("/review").json()
    flags = [item["abnormal"] for item in items]
    assert flags == sorted(flags, reverse=True)
    assert {item["id"] for item in items[:2]} == {"ink-1003", "ink-1007"}
    assert "audit" not in {item["reason"] for item in items if item["abnormal"]}
    heat = api.get("/maps/ink-1003").json()
    assert heat["shows"] == "abnormality"
    assert np.unravel_index(np.argmax(heat["map"]), (8, 8)) == blots.place(1003)
    assert api.get("/maps/nothing").status_code == 404


def test_photos_that_came_before_the_normal_class_are_inspected_too(api, assessed, inspecting):
    api.announce(1, *assessed)
    assert "abnormal" not in predict(api, "ink", 1000, id="early")
    api.record_predictions()
    api.announce(2, *inspecting)
    assert [item["abnormal"] for item in api.get("/review").json()] == [True]


def test_max_miss_is_chosen_from_the_report_s_curve(api, inspecting):
    api.announce(1, *inspecting)
    found = api.get("/report").json()["inspection"]
    assert (found["normal"], found["max_miss"], found["missed"]["count"]) == ("ok", None, 25)
    point = found["curve"][1]
    assert api.put("/classifiers/default", json={"max_miss": point["max_miss"]}).is_success
    assert point.items() <= api.get("/report").json()["inspection"].items()
    assert point["defects_needed"] >= 138
    refused = api.put("/classifiers/default", json={"max_miss": 5})
    assert (refused.status_code, "0.001 to 0.5" in refused.text) == (400, True)


def test_a_network_that_trains_is_refused_a_normal_class(api, model):
    api.announce(1, model)
    assert api.put("/classifiers/default", json={"normal": "red"}).status_code == 409


@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "parts"])
def test_a_normal_class_is_chosen_while_it_runs_and_outlasts_a_restart(place, settings, name):
    def is_abnormal(prefix=f"/classifiers/{name}"):
        return predict(home, "rust", 1000, prefix, record=False).get("abnormal", "not asked")

    with Home(place | settings, ["learn", "serve"]) as home:
        home.add_classifier("parts")
        for seed in range(30):
            query = {"label": "good", "split": "train", "wait": seed == 29}
            home.post(f"/classifiers/{name}/learn", params=query, content=png("good", seed))
        assert home.write("PUT", f"/classifiers/{name}", normal="good")["normal"] == "good"
        wait_for(lambda: is_abnormal() is True)
        other = {"default": "parts", "parts": "default"}[name]
        assert home.read(f"/classifiers/{other}")["normal"] is None
    with Home(place | settings, ["learn", "serve"]) as home:
        wait_for(lambda: is_abnormal() is True)
        home.write("PUT", f"/classifiers/{name}", normal=None)
        wait_for(lambda: is_abnormal() == "not asked")
        assert home.read(f"/classifiers/{name}/status")["samples_seen"] == 30


def test_the_flag_relearns_a_state_and_the_commands_inspect(learn, settings, storage, tmp_path):
    def run(*args):
        place = f"--set=state={storage.state}", f"--set=bus={storage.bus}"
        result = CliRunner().invoke(cli, [*map(str, args), *place])
        assert result.exit_code == 0, result.output
        return result.stdout

    learn([*samples("good", range(40)), support.END], **settings)
    learn([support.END], normal="good", **settings)
    for label in "good", "ink":
        (tmp_path / "test" / label).mkdir(parents=True)
        for seed in range(1000, 1012):
            (tmp_path / "test" / label / f"{seed}.png").write_bytes(png(label, seed))

    files = [tmp_path / "test" / label / "1000.png" for label in ("good", "ink")]
    good, bad = json.loads(run("predict", *files, "--json", "--map", tmp_path / "maps"))
    assert (good["abnormal"], bad["abnormal"]) == (False, True)
    assert good["map_file"] != bad["map_file"]
    redness = np.asarray(Image.open(bad["map_file"]), int)[..., 0] - blots.part("ink", 1000)[..., 0]
    peak = np.unravel_index(redness.argmax(), redness.shape)
    assert tuple(np.array(peak) // blots.PATCH) == blots.place(1000)
    assert "Defects missed: not known" in run("report")
    said = run("report", "--test", tmp_path / "test", "--max-miss=0.05")
    assert "Defects missed: 0.0% (0% to 24%; test set, n=12)" in said
    assert "label about 32 more" in said
