"""Labelling a photo that was asked about, skipping it, and taking either back."""

import time
from contextlib import suppress
from dataclasses import dataclass

from onstream_core.actions.correcting import relabel_record, trained_label
from onstream_core.actions.teaching import check_sample
from onstream_core.actions.writer import Writer, Written
from onstream_core.corrections.rules import Decision, check_room
from onstream_core.errors import ChoiceError, ConflictError, LibraryError
from onstream_core.library import scoring, waiting
from onstream_core.library.files import sha256_of
from onstream_core.library.rows import Action, Kind, SampleRow
from onstream_core.library.schema import samples
from onstream_core.library.transaction import Transaction
from onstream_core.library.waiting import WaitingPhoto
from onstream_core.wire import feedback
from onstream_core.wire.feedback import Reason, Served
from onstream_core.wire.messages import Topic
from onstream_core.wire.receipts import Outcome
from onstream_core.wire.records import Remove, Sample, id_key

PATIENCE = 2  # seconds for a backlog of samples, after which the label goes on the log unchecked
ANY_ACTION = " "  # No action has this id. A removal that undoes something keeps the image.
UNMATCHED = (
    "no prediction with this id is at hand, so the label waits for one, and goes to `rejects` if "
    "there is none within join_window_hours: to be sure of it, teach the image at /learn"
)


@dataclass(frozen=True)
class LateLabel:
    id: str
    label: str
    reviewer: str = ""  # who gave it through the review queue

    def give(self, writer: Writer, photo: WaitingPhoto | None, window: float) -> Written:
        """Without its `photo`, the label is left to the join, which has `window` seconds."""
        if photo and not photo.image:
            raise ConflictError(feedback.IMAGE_NOT_RECORDED)

        def edit(transaction: Transaction) -> Written | None:
            if sample := transaction.get(key := id_key(self.id)):
                return self._give_again(writer, transaction, sample)
            if transaction.is_removed(key):
                raise ConflictError(f"{self.id!r} has been removed: teach it under another id")
            if photo:
                return self._teach(writer, transaction, photo)
            check_room({self.label}, transaction)
            self._leave_to_the_join(writer)
            self._open(writer, transaction).awaited[self.id] = time.time() + window
            return None

        with suppress(LibraryError):
            return writer.transact(edit, PATIENCE) or Written(writer.action)
        if writer.published:
            return writer.written._replace(decision=None)
        if photo:
            record = self._served(photo).sample(self.id, photo.image, self.label)
            return writer.publish(None, [record], checked=False)
        self._leave_to_the_join(writer)
        return Written(writer.action)

    def _teach(self, writer: Writer, transaction: Transaction, photo: WaitingPhoto) -> Written:
        served, key = self._served(photo), id_key(self.id)
        if not (twin := _taught_before(transaction, photo)):
            check_sample(Sample(self.id, photo.image, self.label), transaction)
            return writer.publish(transaction, [served.sample(self.id, photo.image, self.label)])
        if (label := transaction.name_of(twin)) != transaction.names.canonical(self.label):
            why = f"this was already taught as {label!r}: relabel that sample instead"
            raise ConflictError(why, twin.id)
        if waiting.is_closed(transaction, key):
            scoring.count(transaction, "repeated")
        else:
            transaction.set_skipped(key, True, self._open(writer, transaction))
            scoring.score(transaction, key, id_key(twin.id), served)
        return _repeated(writer, label, f"it was already taught as {label!r}")

    def _give_again(self, writer: Writer, transaction: Transaction, sample: SampleRow) -> Written:
        label = transaction.name_of(sample)
        if sample.id_is_reused:
            raise ConflictError(
                f"the id {self.id!r} was already taught with another image, as {label!r}: "
                "give each prediction an id of its own",
                self.id,
            )
        if label == transaction.names.canonical(self.label) and not sample.retired:
            scoring.count(transaction, "repeated")
            return _repeated(writer, label, f"it was already labelled {label!r}")
        if self.reviewer:
            why = f"somebody has already labelled this {label!r}: relabel that sample instead"
            raise ConflictError(why, self.id)
        check_room({self.label}, transaction)
        scoring.count(transaction, "changed")
        return writer.publish(transaction, [relabel_record(transaction, sample, self.label)])

    def _served(self, photo: WaitingPhoto) -> Served:
        asked, was_doubted = photo.prediction, bool(self.reviewer) and photo.reason != Reason.AUDIT
        return Served(asked.answer, max(time.time() - asked.time, 0), asked.scores, was_doubted)

    def _leave_to_the_join(self, writer: Writer) -> None:
        record = feedback.label(self.id, self.label, time.time(), self.reviewer, writer.action)
        writer.bus.publish(Topic.LABELS, [record])

    def _open(self, writer: Writer, transaction: Transaction) -> Action:
        action = transaction.history.open(writer.action, Kind.LABEL, time.time())
        action.label, transaction.has_changed = action.label or self.label, True
        return action


def skip(writer: Writer, photo_id: str) -> Written:
    def edit(transaction: Transaction) -> Written:
        if sample := transaction.get(key := id_key(photo_id)):
            label = transaction.name_of(sample)
            return _repeated(writer, label, f"it was already labelled {label!r}")
        if _require_closed(transaction, photo_id):
            return _repeated(writer, None, "it had already left the queue")
        action = transaction.history.open(writer.action, Kind.SKIP, time.time())
        transaction.set_skipped(key, True, action)
        return Written(writer.action, None, Decision(Outcome.CORRECTED))

    return writer.transact(edit)


def take_back(writer: Writer, photo_id: str) -> Written:
    """Undo one photo's late label or skip, whichever action that was a part of."""

    def edit(transaction: Transaction) -> Written:
        sample = transaction.get(key := id_key(photo_id))
        is_scored = sample and scoring.has_scored(transaction, key)
        if not (is_scored or _require_closed(transaction, photo_id)):
            return _repeated(writer, None, "it is already waiting")
        if sample:
            removal = Remove(photo_id, undo=True, was=trained_label(transaction, sample))
            return writer.publish(transaction, [removal.record()], undoes=ANY_ACTION)
        action = transaction.history.open(writer.action, Kind.UNDO, time.time())
        transaction.set_skipped(key, False, action)
        return Written(writer.action, None, Decision(Outcome.CORRECTED))

    return writer.transact(edit)


def _taught_before(transaction: Transaction, photo: WaitingPhoto) -> SampleRow | None:
    original = photo.prediction.original
    has_image = samples.c.image.in_([sha256_of(photo.image), *original])
    is_same = has_image | samples.c.key.in_([*map(id_key, original)])
    return next(iter(transaction.select(is_same, samples.c.retired.is_not(True), limit=1)), None)


def _require_closed(transaction: Transaction, photo_id: str) -> bool:
    if (is_closed := waiting.is_closed(transaction, id_key(photo_id))) is None:
        raise ChoiceError(f"the review queue has no prediction {photo_id!r}: check its id")
    return is_closed


def _repeated(writer: Writer, label: str | None, detail: str) -> Written:
    return Written(writer.action, None, Decision(Outcome.REPEATED, label, detail=detail))
