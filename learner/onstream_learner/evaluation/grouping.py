"""Finds the photos that show the same thing. They would give each other's answers away."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onstream_core.doubt import sketches
from onstream_core.networks.model import Floats
from onstream_learner.evaluation.held_out import Numbers

LARGEST = 32  # group
# Photos of one class are near-copies if they are nearer than both of these shares: of the mean
# distance between any two photos, and of the mean distance within a typical class.
OF_ALL, OF_A_CLASS = 0.22, 0.65
# A change of exposure moves a photo further than that. But such photos form a tight cluster: the
# rest of their class is this many times as far as their longest link, which is under this share
# of the mean distance.
GAP, LONGEST_LINK = 1.2, 0.5
# Either way, other classes are this many times as far. Otherwise the photos only share a style.
OTHER_CLASSES = 1.3
# A second search joins a few groups in any photos, which only costs evidence. So it counts only if
# it leaves no more than this share of them.
MOST_LEFT = 0.75


class Groups(NamedTuple):
    of_photo: Numbers  # from 0 to the number of photos
    copy_distance: float

    @classmethod
    def find(cls, sketched: Floats, labels: Numbers, given: Numbers) -> "Groups":
        """Photos that have the same number in `given` are known to be a group."""
        spread = _spread(sketched)
        classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        spreads = [_spread(sketched[members]) for members in classes if len(members) > 1]
        near = min(OF_ALL * spread, OF_A_CLASS * float(np.median(spreads or [0])))
        copy_distance, groups = max(near, sketches.SAME), np.unique_inverse(given).inverse_indices
        for members in classes:
            table = sketches.distances(sketched[members], sketched)
            to_others = np.delete(table, members, 1).min(1, initial=1)
            for cluster, link, gap in _clusters(table[:, members]):
                is_tight = GAP * link < gap < np.inf and link < LONGEST_LINK * spread
                is_apart = OTHER_CLASSES * link < to_others[cluster].min()
                if link <= sketches.SAME or (is_apart and (link <= copy_distance or is_tight)):
                    joined = np.flatnonzero(np.isin(groups, groups[members[cluster]], kind="table"))
                    if len(joined) <= LARGEST:
                        groups[joined] = groups[joined[0]]
        return cls(groups, copy_distance)


def join_exposures(
    features: Floats, blocks: list[int], labels: Numbers, groups: Numbers
) -> Numbers:
    """Searches again in the middle third of the blocks, which are a backbone's middle layers.

    Those tell one part from the next whatever the light. But they vary little, so in a sketch of
    all the features the other blocks drown them out.
    """
    if not (outer := len(blocks) // 3):
        return groups
    middle = features[:, sum(blocks[:outer]) : sum(blocks[:-outer])]
    joined = Groups.find(sketches.sketch(middle, "middle"), labels, groups).of_photo
    return joined if len(np.unique(joined)) <= MOST_LEFT * len(np.unique(groups)) else groups


def _spread(sketched: Floats) -> float:
    """The mean cosine distance within a set of unit vectors follows from their sum."""
    count, total = len(sketched), sketched.sum(0, dtype=np.float64)
    return float(count**2 - total @ total) / max(count * (count - 1), 1)


def _clusters(table: Floats) -> Iterator[tuple[list[int], float, float]]:
    """The small clusters of single linkage, each with its longest link and the gap to the rest."""
    clusters = {n: ([n], 0.0) for n in range(len(table))}
    homes = np.arange(len(table))
    for length, *ends in sorted(_spanning_tree(table)):
        kept, gone = homes[ends]
        pair = clusters[kept], clusters.pop(gone)
        yield from ((each, link, length) for each, link in pair if 1 < len(each) <= LARGEST)
        homes[pair[1][0]], clusters[kept] = kept, (pair[0][0] + pair[1][0], length)
    yield from ((each, link, np.inf) for each, link in clusters.values() if len(each) <= LARGEST)


def _spanning_tree(table: Floats) -> Iterator[tuple[float, int, int]]:
    """Prim's algorithm. Yields each link's length and ends."""
    gaps, nearest = np.full(len(table), np.inf), np.zeros(len(table), np.int64)
    is_outside, newest = np.ones(len(table), bool), 0
    for _ in range(len(table) - 1):
        is_outside[newest], gaps[newest] = False, np.inf
        is_nearer = is_outside & (table[newest] < gaps)
        gaps[is_nearer], nearest[is_nearer] = table[newest, is_nearer], newest
        newest = int(gaps.argmin())
        yield float(gaps[newest]), newest, int(nearest[newest])
