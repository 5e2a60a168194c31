from itertools import islice

import numpy as np

from onstream_api.review.pool import AUDIT_ONE_IN, Pool
from onstream_api.review.ranking import Ranking
from onstream_core.doubt import sketches
from review import photo


def ranked(photos, done=0, coming=(), is_drawn=lambda _: False):
    (pool := Pool(capacity=400)).add(photos, 0.01)
    soon = np.float32([p.sketch() for p in coming]).reshape(-1, sketches.WIDTH)
    return Ranking(pool, np.array([*pool.photos]), soon, 0.1).items(done, is_drawn)


def test_doubt_and_commonness_come_first_and_copies_are_listed_once():
    common = [photo(f"common-{n}", 1) for n in range(3)]
    others = photo("clear", 2, margin=0.99), photo("odd", 3, verdict="unknown")
    first, *rest = ranked([*others, *common])
    assert {first.photo, *first.similar} == {*common}
    assert [(item.photo.id, item.reason) for item in rest] == [("odd", "new"), ("clear", "doubt")]
    assert next(ranked([*others, *common], coming=common[:1])).photo.id == "odd"


def test_every_tenth_is_an_audit_however_clear_and_however_the_pages_fall():
    photos = [photo(str(n), n, margin=n / 300) for n in range(300)]
    audits = [
        (n, item) for n, item in enumerate(islice(ranked(photos), 100)) if item.reason == "audit"
    ]
    assert [n for n, _ in audits] == [*range(9, 100, 10)]
    assert max(item.photo.judgement.margin for _, item in audits) > 0.6
    assert next(ranked(photos, done=9)).reason == "audit"


def test_an_audit_is_never_hidden_among_the_copies_of_another_photo():
    burst = [photo(str(n), 1) for n in range(60)]
    drawn = {each for each in burst if each.key % AUDIT_ONE_IN == 0}
    assert len(drawn) > 1
    assert {item.photo for item in ranked(burst) if item.reason == "audit"} == drawn


def test_photos_that_are_drawn_come_first_whatever_their_doubt():
    photos = [photo(str(n), n, margin=n / 100) for n in range(100)]
    items = [*ranked(photos, is_drawn=lambda each: int(each.id) >= 70)]
    by_hash = sorted(photos[70:], key=lambda each: each.key)
    assert [(item.photo, item.reason) for item in items[:30]] == [(p, "audit") for p in by_hash]
    assert len(items) == 100
