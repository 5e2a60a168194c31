"""An update that is replayed from graphs learns what the eager update does."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import support
from onstream_core.errors import SettingError
from onstream_core.wire.records import Relabel, Split
from onstream_learner.devices import make_cudnn_exact

SAMPLES = [support.record("red", n, Split.TRAIN, f"class {n // 4}") for n in range(96)]
STREAM = [*SAMPLES[:50], Relabel("red-49", "class 0").record(), *SAMPLES[50:]]
BUSY_STEP = {"updates_per_sample": 0.5, "cutmix": 0.5, "randaugment": 1, "mu": 50}


class Tape(TorchDispatchMode):
    """Like a CUDA graph, a tape replays the same kernels on the same memory, with no Python."""

    def __init__(self, work):
        super().__init__()
        self.calls, self.replays = [], 0
        with self:
            work()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func is not torch.ops.aten._local_scalar_dense.default, "the host reads a tensor"
        outputs = func(*args, **kwargs or {})
        if not func.is_view and func.namespace == "aten":
            self.calls.append((func, args, kwargs or {}, outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        if self.replays == 1:  # Unlike CUDA's capture, recording has already done the work once.
            return
        for func, args, kwargs, outputs in self.calls:
            pairs = zip(tree_leaves(outputs), tree_leaves(func(*args, **kwargs)), strict=True)
            for old, new in pairs:
                if old is not None and old is not new:
                    old.copy_(new)


class TapeRecorder:
    def __init__(self):
        self.tapes = []

    def warming_up(self):
        return nullcontext()

    def record(self, work):
        self.tapes.append(Tape(work))
        return self.tapes[-1].replay


@pytest.mark.parametrize(
    ("values", "parts"),
    [
        ({"confidence_every": 1}, 4),
        ({"method": "sdp", "lambda_scales_rate": True, "teacher": "average"}, 3),
    ],
    ids=["ucl-sdp", "sdp"],
)
def test_replayed_updates_match_through_a_correction_head_growth_and_a_resume(values, parts):
    values, recorders = BUSY_STEP | values, [TapeRecorder(), TapeRecorder()]
    learner = support.learner(**values)
    for records, recorder in zip((STREAM[:82], STREAM[82:]), recorders, strict=True):
        saved = learner.state(), learner.scoreboard.held_out.state()
        learner = support.learner(**values).restore(*saved)
        learner.method.student.graphs.enable(recorder)
        for record in records:
            learner.apply(record)
    eager = support.learner(STREAM, **values)
    assert support.weights(learner) == support.weights(eager)
    assert (learner.method.stats(), learner.method.flops) == (
        eager.method.stats(),
        eager.method.flops,
    )
    # Scoring new samples, unpacking a batch, the step and SOAP's covariances were all replayed.
    assert all(tape.replays > 1 for tape in recorders[0].tapes[:parts])
    assert len(recorders[0].tapes) == parts + 3  # The first three again, after the head grew.


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("optimizer", ["soap", "adam", "sgd"])
def test_cuda_graphs_learn_what_the_eager_update_does(optimizer, precision):
    make_cudnn_exact()
    values = BUSY_STEP | {"device": "cuda", "precision": precision, "optimizer": optimizer}
    eager, graphed = (
        support.learner(STREAM, cuda_graph=graph, **values).model().network.state_dict()
        for graph in (False, True)
    )
    torch.testing.assert_close(graphed, eager, atol=1e-3, rtol=1e-3)


def test_a_teacher_that_cannot_be_replayed_is_refused():
    with pytest.raises(SettingError, match="cuda_graph"):
        support.learner(cuda_graph=True, teacher="periodic")
