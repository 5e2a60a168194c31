"""Data-parallel learning, under the real torchrun."""

import json
import os
import sys

import pytest

import support
from commands import Command, options, wait_for
from local_kafka import free_ports
from onstream_core.errors import SettingError
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.records import Relabel, Remove, Retire, Split
from onstream_learner.resolving import resolve
from onstream_learner.runtime import ranks
from support import END, records

VALUES = support.OFTEN | {"updates_per_sample": 0.5}
FIRST = [*records(30, start=1000, split=Split.TEST), *records(60, split=Split.TRAIN)]
CORRECTIONS = [Relabel("red-57", "pink"), Remove("blue-59"), Retire("pink", into="red")]
SECOND = [*(c.record() for c in CORRECTIONS), *records(60, start=60, split=Split.TRAIN), END]


@pytest.mark.slow
@pytest.mark.processes
def test_two_ranks_keep_equal_weights_match_one_rank_s_accuracy_and_resume(bus, place, tmp_path):
    commands = []

    def torchrun(name, *args, **values):
        launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        program = [sys.executable, *launch, f"--master-port={free_ports(1)[0]}", "-m", "onstream"]
        env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        arguments = "learn", *args, *options(VALUES | place | values)
        commands.append(Command(tmp_path, name, *arguments, program=program, env=env))
        return commands[-1]

    def result(command, state):
        assert command.finish() == 0, command.output
        assert "Rank 1 has ended, with the same weights" in command.output
        return json.loads((tmp_path / state / "result.json").read_bytes())

    try:
        bus.publish(Topic.SAMPLES, FIRST)
        stopped = torchrun("stopped")
        wait_for(lambda: stopped.poll() or (bus.latest(Report) or Report()).samples_seen == 60)
        stopped.terminate()
        stopped.printed("Stopped and saved")
        stopped.wait()
        bus.publish(Topic.SAMPLES, SECOND)
        resumed = result(torchrun("resumed", "--until-end"), "state")
        new = {"state": str(tmp_path / "new"), "bus": str(tmp_path / "new bus")}
        with support.bus_at(new) as own:  # The removal has erased an image from the first log.
            own.publish(Topic.SAMPLES, [*FIRST, *SECOND])
        unbroken = result(torchrun("unbroken", "--until-end", **new), "new")
    finally:
        for command in commands:
            command.end()
    alone = support.learner([*FIRST, *SECOND], **VALUES)
    assert resumed["weights_sha256"] == unbroken["weights_sha256"] != support.weights(alone)
    assert (resumed["ranks"], resumed["updates"]) == (2, alone.updates)
    assert resumed["a_last"] == alone.scoreboard.history.a_last == 1
    assert resumed["a_auc"] == pytest.approx(alone.scoreboard.history.a_auc, abs=0.05)


@pytest.mark.parametrize(
    ("values", "fix"),
    [({"method": "mir"}, "ucl-sdp"), ({"teacher": "logits"}, "teacher"), ({}, "be 6, 9")],
)
def test_what_cannot_be_shared_is_refused(values, fix, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "3", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SettingError, match=fix):
        ranks.build_leader(resolve(support.TINY | values))
