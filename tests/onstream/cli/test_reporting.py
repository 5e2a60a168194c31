import json
import threading

import pytest
from click.testing import CliRunner

import support
from commands import options
from onstream import Learner
from onstream.cli.main import cli
from onstream_core.doubt.traffic import Summary
from onstream_core.errors import DataError
from onstream_core.library.traffic import Served, write_served
from onstream_core.wire.records import Retire, Sample, Split
from support import END, record, records


@pytest.fixture
def run(learn, place):
    learn([*records(240), record("green", 900, label="[b]gren"), END], method="frozen")

    def run(*args):
        result = CliRunner().invoke(cli, [*args, *options(place)], catch_exceptions=False)
        return result.output

    return run


def test_the_report_and_verdicts_need_no_server(run, tmp_path):
    text = run("report")
    assert "cross-validation, n=240" in text
    assert "Need photos:\n  [b]gren" in text

    for n, (label, colour) in enumerate([("red", "red"), ("red", "blue"), ("pink", "red")]):
        (folder := tmp_path / "trusted" / label).mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.png").write_bytes(support.png(colour, 1000 + n))
    text = run("report", "--test", str(tmp_path / "trusted"))
    assert "Accuracy: 33.3% (6% to 79%; test set, n=3)" in text
    assert "red answered as blue: 1" in text
    assert json.loads(run("report", "--json"))["can_be_sure"]

    (answer,) = json.loads(run("predict", "--json", str(folder)))
    assert (answer["label"], answer["verdict"]) == ("red", "sure")


def test_commands_and_python_keep_the_precision_that_the_state_was_served_at(
    run, library, place, tmp_path
):
    (photo := tmp_path / "red.png").write_bytes(support.png("red", 1002))

    def verdicts(*flags):
        (answer,) = json.loads(run("predict", "--json", str(photo), *flags))
        return answer["verdict"], Learner.load(place["state"]).answer_one(photo).verdict

    assert verdicts() == ("sure", "sure")
    write_served(library, Served(0.999, [Summary("door", seen_at=1.0, shifted_at=1.0)]))
    assert verdicts() == ("unsure", "unsure")
    assert verdicts("--target-precision=0.9") == ("sure", "unsure")
    text = run("report")
    assert ("99.9%" in text, "unlike those that were taught" in text) == (True, True)


def test_a_test_set_may_keep_the_old_name_of_a_renamed_class(run, learn, tmp_path):
    learn([Retire("red", "crimson").record(), END], method="frozen")
    for label in "red", "blue":
        (folder := tmp_path / "trusted" / label).mkdir(parents=True)
        (folder / "1.png").write_bytes(support.png(label, 1000))
    assert "Accuracy: 100.0%" in run("report", "--test", str(tmp_path / "trusted"))


def invoke(*args):
    return CliRunner().invoke(cli, [*map(str, args)], catch_exceptions=False).output


def write_photos(folder, seeds):
    for colour in "red", "blue":
        (folder / colour).mkdir(parents=True)
        for seed in seeds:
            (folder / colour / f"{seed}.png").write_bytes(support.png(colour, seed))


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    """Runs on 20 training photos, and on the test photos of these seeds."""
    monkeypatch.setattr("onstream.cli.experiments.stop_on_signals", threading.Event)

    def experiment(test_seeds):
        write_photos(tmp_path / "data" / "train", range(10))
        write_photos(tmp_path / "data" / "test", test_seeds)
        settings = options(support.TINY | {"method": "frozen"})
        text = invoke("run", "--data", tmp_path / "data", "--out", tmp_path / "out", *settings)
        return text, json.loads((tmp_path / "out" / "result.json").read_text())

    return experiment


def test_a_run_and_its_report_name_copies_and_leave_them_out(experiment, tmp_path):
    text, result = experiment([0, *range(50, 55)])
    assert "final accuracy 100.0% (72% to 100%; held-out, n=10)" in text
    assert sorted(name.split(":")[1] for name in result["test_copies"]) == [
        "test/blue/0.png",
        "test/red/0.png",
    ]
    for test in [], ["--test", tmp_path / "data"]:
        text = invoke("report", "--state", tmp_path / "out", *test)
        assert "Accuracy: 100.0% (72% to 100%; test set, n=10)" in text
        assert "2 test photos are copies" in text
        assert "test/red/0.png" in text
    with pytest.raises(DataError, match=r"20 test photos are copies.*leaves none"):
        invoke("report", "--state", tmp_path / "out", "--test", tmp_path / "data" / "train")


def test_a_test_split_of_nothing_but_copies_gives_no_score(experiment):
    text, result = experiment(range(10))
    assert (result["a_last"], result["held_out"], result["recall"]) == (None, 0, {})
    assert "20 test photos are copies" in text
    assert "final accuracy" not in text


def test_a_service_s_snapshot_knows_what_it_was_trained_on(run, tmp_path):
    write_photos(tmp_path / "trusted", [0, 1000])  # Of these, only red 0 was taught.
    text = run("report", "--test", str(tmp_path / "trusted"))
    assert "test set, n=3" in text
    assert "red/0.png" in text


def test_a_test_set_leaves_out_the_groups_that_were_trained_on(run, learn, tmp_path):
    learn(
        [Sample("a", support.png("red", 999), "red", Split.TRAIN, group="x").record(), END],
        method="frozen",
    )
    write_photos(tmp_path / "trusted", [1000])
    table = "path,label,group\nred/1000.png,red,x\nblue/1000.png,blue,y"
    (tmp_path / "trusted" / "labels.csv").write_text(table)
    text = run("report", "--test", str(tmp_path / "trusted"))
    assert "test set, n=1" in text
    assert "red/1000.png" in text
