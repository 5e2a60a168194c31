"""Data-parallel learning under torchrun.

Only rank 0 reads the log, evaluates, saves and publishes. It broadcasts each call that changes its
method, so all ranks hold the same memory and draw the same batches. Each computes its share of a
batch, and all apply the mean gradient.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any, cast

import torch
from torch import distributed

from onstream_core.errors import OnstreamError, SettingError
from onstream_core.networks.hashing import digest
from onstream_core.snapshots import archive
from onstream_learner.config.settings import LearnerSettings, rank_count
from onstream_learner.devices import find_device, make_cudnn_exact
from onstream_learner.hardware import flushing_denormals
from onstream_learner.methods import build_method
from onstream_learner.training.rank import Rank
from onstream_learner.training.strategy import Strategy
from onstream_learner.training.trainer import Trainer

CHANGING_CALLS = ("learn", "end_task", "finish", "relabel", "remove", "retire", "after_correction")
TIMEOUT = timedelta(days=3650)  # A stream may be idle for any time, and torchrun notices a crash.
MOST_UNSENT = 256  # samples

Call = tuple[str, tuple[Any, ...], dict[str, Any]]  # a method's name, and its arguments


class BroadcastingMethod:
    """Wraps rank 0's method, and has the other ranks repeat each call that changes it.

    The ranks meet only in an update, so new samples wait until one begins and are sent together.
    """

    def __init__(self, method: Trainer) -> None:
        self.wrapped = method
        self._unsent: list[Call] = []
        update = method.update

        def send_and_update() -> None:
            self.send()
            update()

        method.update = send_and_update  # type: ignore[method-assign]

    def send(self) -> None:
        if self._unsent:
            _broadcast(self._unsent)
            self._unsent = []

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.wrapped, name)

        def broadcast_and_call(*args: Any, **kwargs: Any) -> Any:
            self._unsent.append((name, args, kwargs))
            if name != "learn" or len(self._unsent) == MOST_UNSENT:
                self.send()
            return member(*args, **kwargs)

        return broadcast_and_call if name in CHANGING_CALLS else member


def build_leader(settings: LearnerSettings) -> Strategy:
    """Build rank 0's method, which can learn only within `leading`."""
    if settings.device not in ("cpu", "cuda", "cuda:0"):
        raise SettingError("under torchrun each rank takes its own GPU: use --device cuda")
    return cast(Strategy, BroadcastingMethod(_method_of_this_rank(settings)))


@contextmanager
def leading(method: Strategy) -> Iterator[None]:
    """Within this context, the other ranks follow `method`, which is from `build_leader`."""
    assert isinstance(method, BroadcastingMethod)
    with _process_group():
        state = archive.encode("method", method.state())
        _broadcast((method.settings, torch.get_num_threads(), state))
        yield
        method.send()
        _broadcast(None)
        _broadcast(_weights_hash(method.wrapped))


@flushing_denormals()
def follow(joined: Callable[[], object]) -> None:
    """Repeat rank 0's calls until it stops, and then check that the weights agree."""
    with _process_group():
        joined()
        settings, threads, state = _broadcast()
        torch.set_num_threads(threads)
        make_cudnn_exact()
        method = _method_of_this_rank(replace(settings, device=_own_device(settings)))
        method.restore(method.loaded(archive.decode(state, "method", "rank 0's state")))
        while calls := _broadcast():
            for name, args, kwargs in calls:
                getattr(method, name)(*args, **kwargs)
        if _broadcast() != _weights_hash(method):
            raise OnstreamError("the ranks' weights have drifted apart: use one kind of hardware")


def _method_of_this_rank(settings: LearnerSettings) -> Trainer:
    method, count = build_method(settings), rank_count()
    if not (isinstance(method, Trainer) and method.self_contained) or settings.cuda_graph:
        raise SettingError(
            "under torchrun, use ucl-sdp or sdp, with the teacher sdp, average or none, "
            "without cuda_graph, and not at preset fine-tuned"
        )
    if settings.batch_size % count or settings.batch_size < 2 * count:
        raise SettingError(f"with {count} ranks, batch_size must be {2 * count}, {3 * count}, …")
    method.train_as(Rank(int(os.environ["RANK"]), count))
    return method


def _weights_hash(method: Trainer) -> str:
    return digest(method.student.network.state_dict())


def _own_device(settings: LearnerSettings) -> str:
    if settings.device == "cpu":
        return "cpu"
    torch.cuda.set_device(device := find_device(f"cuda:{os.environ['LOCAL_RANK']}"))
    return device


@contextmanager
def _process_group() -> Iterator[None]:
    backends = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backends, timeout=TIMEOUT)
    yield
    distributed.destroy_process_group()  # Skipped after an error, since it could wait for ever.


def _broadcast(message: Any = None) -> Any:
    """On rank 0, send `message`. On every rank, return what rank 0 sent."""
    box = [message]
    try:
        distributed.broadcast_object_list(box, src=0, device=torch.device("cpu"))
    except RuntimeError as error:
        raise OnstreamError("another rank has ended: see its message") from error
    return box[0]
