"""When a child process is restarted, and when the supervisor gives up."""

import multiprocessing
import os
import signal
import threading
from functools import partial
from itertools import pairwise
from multiprocessing.process import BaseProcess

import pytest

from child_targets import die_then_serve, save_on_stopping
from commands import wait_for
from onstream.supervision import supervisor as module
from onstream.supervision.processes import ServiceDiedError
from onstream.supervision.supervisor import Supervisor
from onstream_core.errors import OnstreamError

pytestmark = pytest.mark.processes


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(module, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(module, "RESTART_DELAYS", (0.01, 0.02))


@pytest.fixture
def starts(tmp_path):
    return tmp_path / "starts"


def supervise(starts, deaths):
    """Runs a child that dies in these ways, until it has outlived them."""
    with Supervisor(threading.Event()) as supervisor:
        service = supervisor.start_process("learner", partial(die_then_serve, starts, deaths))
        wait_for(
            lambda: (
                supervisor.poll() and service.report and service.report.samples_seen > len(deaths)
            )
        )


def test_a_child_that_dies_is_restarted_after_growing_delays(starts, monkeypatch, caplog):
    monkeypatch.setattr(module, "RESTART_DELAYS", (0.01, 0.02, 1))
    supervise(starts, ["kill", "terminate", "exception"])
    assert caplog.messages == [
        "the learner was killed by SIGKILL. Restarting it in 0.01 s.",
        "the learner was told to stop. Restarting it in 0.02 s.",
        "the learner failed with status 1. Restarting it in 1 s.",
    ]
    gaps = [float(b) - float(a) for a, b in pairwise(starts.read_text().split())]
    assert gaps[-1] >= 1
    assert multiprocessing.active_children() == []


def test_a_crash_loop_stops_everything(starts):
    with pytest.raises(ServiceDiedError, match=r"killed by SIGKILL\. It has died 3 times in a row"):
        supervise(starts, ["kill"] * 3)


def test_deaths_far_apart_are_not_a_crash_loop(starts, monkeypatch):
    monkeypatch.setattr(module, "STABLE_SECONDS", 0)
    supervise(starts, ["kill"] * 3)
    assert len(starts.read_text().split()) == 4


def test_a_user_s_error_is_not_retried(starts):
    with pytest.raises(OnstreamError, match="learner stopped: memory must be positive") as caught:
        supervise(starts, ["user's error"])
    assert (caught.type, len(starts.read_text().split())) == (OnstreamError, 1)


def test_stopping_does_not_wait_for_a_restart(starts, monkeypatch, caplog):
    monkeypatch.setattr(module, "RESTART_DELAYS", (3600,))
    with Supervisor(stop := threading.Event()) as supervisor:
        supervisor.start_process("API", partial(die_then_serve, starts, ["kill"]))
        supervisor.wait_until(lambda: caplog.messages)
        stop.set()
        assert not supervisor.poll()
    assert len(starts.read_text().split()) == 1


def test_a_child_is_asked_to_stop_without_a_signal(tmp_path):
    with Supervisor(threading.Event()) as supervisor:
        service = supervisor.start_process("learner", partial(save_on_stopping, tmp_path / "state"))
        supervisor.wait_until(lambda: service.report)
    assert (tmp_path / "state").read_text() == "saved"


def test_ctrl_c_as_a_child_starts_reaches_the_parent_and_not_the_child(starts, monkeypatch, caplog):
    start, heard = BaseProcess.start, []

    def start_under_ctrl_c(process):
        start(process)
        os.kill(process.pid, signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(BaseProcess, "start", start_under_ctrl_c)
    handler = signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
    try:
        supervise(starts, [])
    finally:
        signal.signal(signal.SIGINT, handler)
    assert (heard, caplog.messages) == ([signal.SIGINT], [])
