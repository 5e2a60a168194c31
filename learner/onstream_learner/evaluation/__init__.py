"""Scores a model on samples that it was never trained on. Nothing here feeds training."""

from onstream_learner.evaluation.scoreboard import Scoreboard

__all__ = ["Scoreboard"]
