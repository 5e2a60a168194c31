"""Notices, with no labels, that photos are of another kind than those that were taught."""

from collections.abc import Sequence

import numpy as np

from onstream_core.doubt.verdicts import UNDECIDED, Judge, Sighting

SPAN, FEWEST, GLIMPSE = 40, 20, 10  # of the newest photos
# A shift begins above either of these, and ends below a share `RELEASE` of both:
AGREEMENT = 0.055  # between the offsets of two photos, as a cosine
UNKNOWN = 0.6  # as a share of the photos
RELEASE = 0.7
SHORTEST_OFFSET = 0.25  # as a cosine distance. Daylight alone moves all photos one way, but less.


def is_shifted(judge: Judge, sightings: Sequence[Sighting], *, was_shifted: bool) -> bool:
    """Needs `FEWEST` photos that are no near-copies of each other."""
    newest = sightings[-SPAN:]
    novelties = [judge.novelty(seen.margin, seen.place.distances[0]) for seen in newest]
    strength = max(
        agreement(newest) / AGREEMENT, np.mean(np.greater(novelties, UNDECIDED)) / UNKNOWN
    )
    return bool(strength > (RELEASE if was_shifted else 1))


def may_be_shifting(sightings: Sequence[Sighting]) -> bool:
    """An early sign, which a burst can give too. It only holds `sure` back."""
    return bool(sightings) and agreement(sightings[-GLIMPSE:]) > 2 * AGREEMENT


def agreement(sightings: Sequence[Sighting]) -> float:
    """New photos of a known kind lie in any direction from their nearest taught photos.

    Another style, lens or light moves them all the same way, whatever they show. Photos with the
    same nearest one may be a burst, and are not compared.
    """
    offsets = np.stack([seen.place.offset for seen in sightings])
    nearest = np.array([seen.place.keys[0] for seen in sightings])
    products = offsets @ offsets.T
    if not (are_apart := nearest[:, None] != nearest).any():
        return 0.0
    return float(products[are_apart].mean() / max(products.diagonal().mean(), 2 * SHORTEST_OFFSET))
