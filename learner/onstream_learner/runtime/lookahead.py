"""Decodes fetched images before their turn: small ones in a batch, and large ones on threads.

The threads also let the method prepare its images.
"""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from onstream_core.images import QUICK_TO_DECODE, Pixels, decode_small
from onstream_core.wire.records import Entry
from onstream_learner.learner import Learner

DECODERS = min(os.cpu_count() or 1, 4)

Decoded = Callable[[], Pixels]


class Lookahead:
    """This changes only how soon results are ready, and never what the learner makes of them."""

    def __init__(self, learner: Learner, threads: int) -> None:
        """`threads` are for a method that prepares images. Decoding alone needs only a few."""
        self._learner, self._batch_size = learner, learner.method.prepare_batch_size
        self._pool = ThreadPoolExecutor(threads if self._batch_size else DECODERS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def start(self, entries: list[Entry], skipped: tuple[int, int] | None) -> list[Decoded | None]:
        """For each entry, returns what will give its pixels, or None to leave it to the learner."""
        slow: list[tuple[bytes, Future[Pixels]]] = []
        quick: dict[int, bytes] = {}
        results: list[Decoded | None] = [None] * len(entries)
        for n, entry in enumerate(entries):
            if (entry.partition, entry.offset) == skipped:
                continue
            if self._is_slow(entry):
                slow.append((entry.record.value, future := Future[Pixels]()))
                results[n] = future.result
            elif not self._batch_size:
                quick[n] = entry.record.value
        size = self._batch_size or 1
        for start in range(0, len(slow), size):
            self._pool.submit(self._run, slow[start : start + size])
        side, limits = self._learner.settings.image_size, self._learner.limits
        for n, pixels in decode_small(quick, side, limits).items():
            results[n] = pixels.copy  # A view would keep the whole batch in memory.
        return results

    def _is_slow(self, entry: Entry) -> bool:
        if self._batch_size:
            return self._learner.is_new_sample(entry.record)
        return len(entry.record.value) >= QUICK_TO_DECODE

    def _run(self, jobs: list[tuple[bytes, Future[Pixels]]]) -> None:
        decoded: dict[Future[Pixels], Pixels] = {}
        for image, future in jobs:
            try:
                decoded[future] = self._learner.decode(image)
            except Exception as error:
                future.set_exception(error)
        try:
            if decoded:
                self._learner.method.prepare([*decoded.values()])
        finally:  # If that failed, the method meets the failure again at the image's turn.
            for future, pixels in decoded.items():
                future.set_result(pixels)
