"""Keeps a judge for the model in service and each camera's traffic, and counts the verdicts."""

import threading
import time
from collections import Counter
from collections.abc import Sequence

from onstream_core.doubt.traffic import Cameras, Traffic
from onstream_core.doubt.verdicts import Judge, Judgement, Verdict
from onstream_core.networks.model import Outputs
from onstream_core.snapshots.store import Snapshot
from onstream_core.wire.tally import Audit


class Judges:
    """Any thread may use it."""

    def __init__(self, target_precision: float, max_miss: float | None = None) -> None:
        self.max_miss = max_miss  # A person may change it at any time.
        self.target_precision, self.cameras = target_precision, Cameras()
        self.verdicts = Counter[Verdict]()  # of the predictions that this process has made
        self.abnormal = 0  # of those
        self._cached: tuple[Snapshot, Sequence[Audit], Judge] | None = None
        self._strangers = Traffic()
        self._counting = threading.Lock()

    def of(self, snapshot: Snapshot, audits: Sequence[Audit]) -> Judge:
        """A new judge is made only for a new snapshot, new audits or a new `max_miss`."""
        cached, max_miss = self._cached, self.max_miss
        if (
            not (cached and cached[0] is snapshot and cached[1] is audits)
            or cached[2].max_miss != max_miss
        ):
            judge = Judge(
                snapshot.model, snapshot.assessment, self.target_precision, audits, max_miss
            )
            cached = self._cached = snapshot, audits, judge
        return cached[2]

    def answer(
        self, judge: Judge, outputs: Outputs, cameras: Sequence[str | None]
    ) -> list[Judgement]:
        """A camera of None stands for callers without the token, who must not sway the others."""
        now, judgements = time.time(), []
        for seen, camera in zip(judge.look(outputs), cameras, strict=True):
            traffic = self._strangers if camera is None else self.cameras[camera]
            judgements.append(traffic.answer(judge, seen, now))
        with self._counting:
            self.verdicts.update(judgement.verdict for judgement in judgements)
            self.abnormal += sum(bool(judgement.abnormal) for judgement in judgements)
        return judgements
