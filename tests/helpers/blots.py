"""Synthetic parts for the tiny DINOv2: a grey texture, and defects that cover one patch."""

import numpy as np

import onstream

SIDE, PATCH = 32, 4
DEFECTS = {"rust": (200, 60, 20), "moss": (20, 200, 60), "ink": (10, 20, 220)}


def place(seed):
    return tuple(np.random.default_rng(seed).integers(SIDE // PATCH, size=2))


def part(label="good", seed=0, exposure=0):
    """Parts differ in texture. An exposure adds only a little noise."""
    rng = np.random.default_rng(seed)
    image = 125 + rng.integers(-20, 21, (SIDE, SIDE, 1)).repeat(3, 2)
    image += np.random.default_rng([seed, exposure]).integers(-1, 2, image.shape)
    if label != "good":
        image[tuple(slice(PATCH * n, PATCH * (n + 1)) for n in place(seed))] = DEFECTS[label]
    return image.astype(np.uint8)


def parts(label, count, start=0):
    return [part(label, seed) for seed in range(start, start + count)]


def learner(backbone, counts, **settings):
    """Has learned so many parts of each label, in a shuffled order."""
    taught = onstream.Learner(
        backbone=backbone, device="cpu", **{"preset": "pretrained"} | settings
    )
    labels = np.random.default_rng(0).permutation([k for k, n in counts.items() for _ in range(n)])
    taught.learn_many([part(label, seed) for seed, label in enumerate(labels)], labels)
    return taught
