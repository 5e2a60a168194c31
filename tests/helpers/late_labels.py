"""Publishes predictions and labels for the join's tests. Each image is its id as bytes."""

import time

import support
from onstream_core.config.limits import Limits
from onstream_core.wire import feedback as records
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import parse


def predict(bus, name, age=0):
    record = records.prediction(name, name.encode(), "cat", 1, time.time() - age)
    bus.publish(Topic.PREDICTIONS, [record])


def label(bus, name, age=0):
    bus.publish(Topic.LABELS, [records.label(name, "cat", time.time() - age)])


def taught(bus):
    """The ids that the join has published as samples."""
    return {record.key.decode() for record in support.read_all(bus)}


def samples(bus):
    return [parse(record, Limits()) for record in support.read_all(bus)]


def outcomes(counts):
    return {name: count for name, count in counts.outcomes.items() if count}
