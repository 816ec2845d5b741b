"""Exploration among many categories, where nothing learned in one need hold in another."""

import numpy as np

from sb3_boost.boosting.tables import table_columns
from sb3_boost.boosting.window import Window

#: In a category that has been seen n times, the share of uniform actions is at least CURIOSITY / √n, up to this limit.
CURIOSITY, MOST_CURIOUS = 6.0, 0.5


class CategoryNovelty:
    """
    Counts visits. A state's novelty is 1/√n for its rarest category, so both of its effects fade by themselves.

    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    """

    def __init__(self, n_categories: np.ndarray):
        self._visits = {column: np.ones(n_categories[column]) for column in table_columns(n_categories)}

    def epsilon(self, features: np.ndarray, least: np.ndarray) -> np.ndarray:
        """The share of uniform actions, per row."""
        return np.maximum(least, np.minimum(CURIOSITY * self._novelty(features), MOST_CURIOUS)) if self._visits else least

    def count(self, states: np.ndarray) -> None:
        """Take note of a visit to each."""
        for column, visits in self._visits.items():
            visits += np.bincount(states[:, column].astype(int), minlength=len(visits))

    def bonus(self, window: Window) -> float | np.ndarray:
        """For each row, a reward for the novelty of the state that it reached."""
        if not self._visits:
            return 0.0
        valid = window["valid"]
        novelty = self._novelty(window["states"])[np.arange(len(valid)) + window["to_next_state"]]
        # In the rewards' own unit, and centred, so that it is no reason to prolong an episode or to end it.
        return (window["rewards"][valid].std() or 1.0) * (novelty - novelty[valid].mean()) * window["goes_on"]

    def _novelty(self, features: np.ndarray) -> np.ndarray:
        return np.min([visits[features[:, column].astype(int)] for column, visits in self._visits.items()], axis=0) ** -0.5
