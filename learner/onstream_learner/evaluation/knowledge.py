"""Knowledge loss and gain ratios (SDP, equations 4 and 6), from predictions at two times.

With Y the truth, and A and B the earlier and the later answers:

    KLR = I(A; Y | B) / I(A; Y)        KGR = I(B; Y | A) / (H(Y) − I(A; Y))

Both follow from four entropies of Y. The estimators differ in how they get those from a sample.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]
Floats = NDArray[np.float64]

ZERO = 1e-6  # nats; a smaller denominator is rounding error, and counts as zero
MOST_STEPS, FLAT = 200, 1e-8  # A fit ends after so many steps, or at a gradient this small.


class Ratios(NamedTuple):
    """A ratio is None where its denominator is zero."""

    klr: float | None
    kgr: float | None


class Entropies(NamedTuple):
    """Entropies of the true label, in nats: alone, and given one or both answers."""

    prior: float
    given_before: float
    given_after: float
    given_both: float


def ratios(
    estimator: str, truth: Labels, before: Labels, after: Labels, classes_seen: int
) -> Ratios:
    """`classes_seen` is the number of classes that had been learned at the later time."""
    _, compact = np.unique([truth, before, after], return_inverse=True)
    entropy = ESTIMATORS[estimator](*compact.reshape(3, -1))
    known = entropy.prior - entropy.given_before
    knowable = math.log(classes_seen) if estimator == "published" else entropy.prior
    return Ratios(
        klr=_ratio(entropy.given_after - entropy.given_both, known),
        kgr=_ratio(entropy.given_before - entropy.given_both, knowable - known),
    )


def definition(truth: Labels, before: Labels, after: Labels) -> Entropies:
    """Counts each (truth, before, after). This overstates both ratios when samples are few."""

    def joint(*columns: Labels) -> float:
        _, counts = np.unique(np.stack(columns), axis=1, return_counts=True)
        return float(_entropy(counts / len(truth)))

    def given(*columns: Labels) -> float:
        return joint(truth, *columns) - joint(*columns)

    return Entropies(joint(truth), given(before), given(after), given(before, after))


def published(truth: Labels, before: Labels, after: Labels) -> Entropies:
    """What SDP's released code computes, for comparing with the paper's tables.

    Each true class keeps only its shares of samples right at both times, at one, and at neither.
    Wrong answers are spread over the other classes by how often that model gives them overall,
    independently at the two times. So it reports a loss even when no answer has changed.
    """
    classes = int(max(truth.max(), before.max(), after.max())) + 1
    outcome = 2 * (before != truth) + (after != truth)
    shares = np.bincount(4 * truth + outcome, minlength=4 * classes).reshape(-1, 4) / len(truth)
    both, only_before, only_after, neither = shares.T[:, :, None]  # each [truth, 1]
    right = np.eye(classes)

    def wrong(answers: Labels) -> Floats:  # [truth, answer]
        others = np.bincount(answers, minlength=classes) * (1 - right)
        spread: Floats = others / np.maximum(others.sum(1, keepdims=True), 1)
        return spread

    wrong_before, wrong_after = wrong(before), wrong(after)
    after_when_right = both * right + only_before * wrong_after  # [truth, after]
    after_when_wrong = only_after * right + neither * wrong_after
    with_before = (both + only_before) * right + (only_after + neither) * wrong_before
    with_after = after_when_right + after_when_wrong
    answers = after_when_right + wrong_before.T @ after_when_wrong  # [before, after]
    # The entropy of all three, without building their table of classes³ cells.
    everything = (
        _entropy(shares.ravel())
        + (only_after + neither)[:, 0] @ _entropy(wrong_before)
        + (only_before + neither)[:, 0] @ _entropy(wrong_after)
    )
    return Entropies(
        float(_entropy(shares.sum(1))),
        float(_entropy(with_before.ravel()) - _entropy(with_before.sum(0))),
        float(_entropy(with_after.ravel()) - _entropy(with_after.sum(0))),
        float(everything - _entropy(answers.ravel())),
    )


def robust(truth: Labels, before: Labels, after: Labels) -> Entropies:
    """Fits a model of the truth with few parameters, and so needs few samples."""
    return Entropies(
        float(_entropy(np.bincount(truth) / len(truth))),
        _fitted_entropy(truth, before, before),
        _fitted_entropy(truth, after, after),
        _fitted_entropy(truth, before, after),
    )


def _fitted_entropy(truth: Labels, first: Labels, second: Labels) -> float:
    """The cross-entropy of a small fitted model of the true label, given two answers.

    Each class has a weight, which allows for uneven and unlearned classes. It is multiplied by one
    of three factors where both answers name the class, only the first does, or only the second.
    """
    counts = np.bincount(truth, minlength=max(first.max(), second.max()) + 1)
    classes, differ = len(counts), first != second
    factor_of = np.stack([differ.astype(int), np.full(len(truth), 2)])  # for each of two answers
    answers, counted = np.stack([first, second]), np.stack([np.ones_like(differ), differ])
    seen = np.append(counts, np.bincount(factor_of[counted & (answers == truth)], minlength=3))

    def cross_entropy(logs: Floats) -> tuple[float, Floats]:
        """Takes the logarithms of the weights and the factors. Also returns the gradient."""
        weights, factors = np.split(np.exp(logs := logs.clip(-60, 60)), [classes])
        plain = weights[answers] * counted
        raised = plain * factors[factor_of]
        totals = raised.sum(0) + np.maximum(weights.sum() - plain.sum(0), 0)
        extra = np.bincount(answers.ravel(), ((raised - plain) / totals).ravel(), classes)
        by_factor = np.bincount(factor_of.ravel(), (raised / totals).ravel(), 3)
        expected = np.append(weights * (1 / totals).sum() + extra, by_factor)
        return (np.log(totals).sum() - seen @ logs) / len(truth), (expected - seen) / len(truth)

    return _minimum(cross_entropy, np.append(np.log(counts + 1e-12), [0, 0, 0]), seen / len(truth))


def _minimum(f: Callable[[Floats], tuple[float, Floats]], x: Floats, curvature: Floats) -> float:
    """BFGS with backtracking. `curvature` is a first guess of the Hessian's diagonal."""
    (value, slope), inverse = f(x), np.diag(1 / np.maximum(curvature, 1e-2))
    for _ in range(MOST_STEPS):
        step = -inverse @ slope
        step /= max(1, abs(step).max() / 4)
        while (found := f(x + step))[0] > value + 1e-4 * slope @ step and abs(step).max() > FLAT:
            step /= 2
        change, x, (value, slope) = found[1] - slope, x + step, found
        if abs(slope).max() < FLAT or (bend := step @ change) <= 0:
            break
        pull = inverse @ change
        pull = (step * (1 + change @ pull / bend) / 2 - pull) / bend
        inverse += np.outer(step, pull) + np.outer(pull, step)
    return float(value)


def _entropy(shares: Floats) -> Floats:
    """The entropy of each distribution along the last axis."""
    entropy: Floats = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(-1)
    return entropy


def _ratio(information: float, whole: float) -> float | None:
    return max(information, 0.0) / whole if whole > ZERO else None


ESTIMATORS: dict[str, Callable[[Labels, Labels, Labels], Entropies]] = {
    "definition": definition,
    "published": published,
    "robust": robust,
}
