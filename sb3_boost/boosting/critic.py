"""A state-value function, fitted to the λ-returns of a window of steps."""

import numpy as np

from sb3_boost.boosting.smoother import Fit, Smoother
from sb3_boost.boosting.tables import table_columns

#: Rounds of computing returns from V and fitting V to them, per iteration.
N_SWEEPS = 2
#: A table's old entry counts as this many rows. An absent category keeps its entry.
TABLE_INERTIA = 3
#: The returns that V is fitted to look this many times as far ahead as the advantages.
FURTHER = 2.6


class Critic:
    """
    V is a smooth function, plus a table for each column with many categories.

    :param smoother: Fits the smooth part. Several critics may share one.
    :param n_categories: Per feature, its number of categories, or 0 if it is numeric.
    """

    def __init__(self, smoother: Smoother, n_categories: np.ndarray):
        self.smoother, self.window = smoother, smoother.window
        self.smooth_part: Fit | None = None
        #: V for each row of the window, as of the last fit.
        self.values = np.zeros(0)
        self._tables = {column: np.zeros(n_categories[column]) for column in table_columns(n_categories)}
        self._n_seen = 0

    def advantages(self, rewards: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
        """Fit V to a reward for each row of the window, starting from the last fit, and return the rows' λ-advantages."""
        self._fit(rewards, gamma, 1 - (1 - gae_lambda) / FURTHER)
        return self.window.advantages(rewards, self.values, gamma, gae_lambda)

    def _fit(self, rewards: np.ndarray, gamma: float, gae_lambda: float) -> None:
        window, values = self.window, self._carry_over()
        # What raising V by 1 everywhere takes off each advantage.
        slack = -window.advantages(np.zeros(len(values)), np.ones(len(values)), gamma, gae_lambda)
        for _ in range(N_SWEEPS):
            errors = window.advantages(rewards, values, gamma, gae_lambda)
            # Sweeps alone take long to find V's level, and until then steps near the end of a trace look unlike the rest.
            rise = errors.sum() / max(slack.sum(), 1e-9)
            errors -= rise * slack
            returns = values + rise + errors
            for column in self._tables:
                errors -= self._update_table(column, errors)
            from_tables = self._look_up(window["states"])
            self.smooth_part = self.smoother.regress(returns - from_tables)
            values = self.smoother.evaluate(self.smooth_part) + from_tables
        self.values = values

    def _carry_over(self) -> np.ndarray:
        """The last fit's V for each row of the window as it is now."""
        window, unseen = self.window, self.window.stretches_since(self._n_seen)
        self._n_seen, n_old = window.n_seen, unseen[0].start if unseen else len(window)
        if self.smooth_part is None:
            return np.zeros(len(window))
        new = self.smoother.evaluate(self.smooth_part, n_old) + self._look_up(window["states"][n_old:])
        return np.concatenate([self.values[len(self.values) - n_old :], new])

    def _update_table(self, column: int, errors: np.ndarray) -> np.ndarray:
        """Add each category's mean error to its entry, and return what that adds to each row."""
        table, categories, valid = self._tables[column], self.window["states"][:, column].astype(int), self.window["valid"]
        change = np.bincount(categories, errors * valid, len(table)) / (
            TABLE_INERTIA + np.bincount(categories, valid, len(table))
        )
        table += change
        return change[categories]

    def _look_up(self, states: np.ndarray) -> np.ndarray | float:
        return sum((table[states[:, column].astype(int)] for column, table in self._tables.items()), 0.0)
