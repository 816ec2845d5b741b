"""The paper's Policy Tree (Definition 4)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from sb3_boost.boosting.linear_policies import LinearPolicies
from sb3_boost.boosting.simplex import mix_projections
from sb3_boost.common.actions import ActionHeads
from sb3_boost.trees import Forest


class WeakPolicy(Protocol):
    """What a weak learner returns, and never changes afterwards. A ``Forest`` is one."""

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Probabilities of shape (n_rows, n_levels)."""


Terms = tuple[tuple[float, WeakPolicy], ...]


class Component(NamedTuple):
    """
    A linear combination of weak policies: the paper's π̃.

    :param forest: Those that are trees, with their weights in their leaves.
    :param others: The rest, such as scikit-learn estimators, each with its weight.
    """

    forest: Forest
    others: Terms = ()

    @classmethod
    def combine(cls, terms: Iterable[tuple[float, WeakPolicy]], n_levels: int) -> Component:
        """The weighted sum of ``terms``. Forests that share their splits become one, and so do linear policies."""
        forests: dict[int, tuple[Forest, np.ndarray]] = {}
        linear: list[tuple[float, LinearPolicies]] = []
        others: list[tuple[float, WeakPolicy]] = []
        for weight, policy in terms:
            policy = policy.to_forest() if hasattr(policy, "to_forest") else policy
            if isinstance(policy, Forest):
                _, values = forests.setdefault(id(policy.nodes), (policy, np.zeros(policy.values.shape)))
                values += np.float64(weight) * policy.values
            elif isinstance(policy, LinearPolicies):
                linear.append((weight, policy))
            else:
                others.append((weight, policy))
        if linear:
            others.append((1.0, LinearPolicies.combine(linear)))
        parts = [forest.with_values(values) for forest, values in forests.values()]
        return cls(Forest.concatenate([Forest.empty(n_levels), *parts]), tuple(others))


@dataclass(frozen=True, eq=False)
class Mixture:
    """
    π = Σ_c ``weights[c]`` Γ(component c). Never modified. An empty component is the uniform policy.

    :param heads: The layout of the outputs.
    :param forest: The trees of all components.
    :param groups: Component ``c`` owns the trees from ``groups[c]`` up to ``groups[c + 1]``.
    :param weights: Positive, and 1 in all.
    :param others: Per component, its weak policies that are not trees.
    """

    heads: ActionHeads
    forest: Forest
    groups: np.ndarray
    weights: np.ndarray
    others: tuple[Terms, ...]

    @classmethod
    def single(cls, heads: ActionHeads, forest: Forest) -> Self:
        """The projection of one ensemble."""
        return cls(heads, forest, np.array([0, len(forest)], np.int64), np.ones(1), ((),))

    @classmethod
    def of(cls, heads: ActionHeads, components: Sequence[Component], weights: np.ndarray) -> Self:
        """The mixture of ``components`` in proportion to ``weights``."""
        forests, others = zip(*components, strict=True)
        groups = np.cumsum([0, *map(len, forests)], dtype=np.int64)
        return cls(heads, Forest.concatenate(forests), groups, weights / weights.sum(), others)

    @property
    def is_blank(self) -> bool:
        """Whether it has no weak policy, and so is uniform."""
        return not len(self.forest) and not any(self.others)

    @property
    def components(self) -> list[Component]:
        """Oldest first."""
        spans = zip(self.groups[:-1], self.groups[1:], self.others, strict=True)
        return [Component(self.forest.slice(start, stop), others) for start, stop, others in spans]

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Each component before its projection, shape (n_components, n_rows, n_levels)."""
        scores = self.forest.predict_groups(features, self.groups)
        for component, terms in enumerate(self.others):
            for weight, policy in terms:
                scores[component] += weight * policy.predict(features)
        return scores

    def probabilities(self, features: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_levels); each head sums to 1 over its legal levels."""
        return mix_projections(self.scores(features), self.weights, masks, self.heads.offsets)

    def greedy(self, features: np.ndarray, masks: np.ndarray, steps: np.ndarray | None = None) -> np.ndarray:
        """The likeliest level of each head."""
        return self.heads.argmax(self.probabilities(features, masks))

    def sample(self, features: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw for each row."""
        return self.heads.sample(self.probabilities(features, masks), rng)

    def action_scores(self, features: np.ndarray) -> np.ndarray:
        """The components before their projection, weighted and summed, shape (n_rows, n_levels)."""
        return np.tensordot(self.weights, self.scores(features), 1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The parameters, from which :meth:`from_arrays` rebuilds the mixture."""
        arrays = {**self.forest.to_arrays(), "groups": self.groups, "weights": self.weights}
        if any(self.others):
            arrays["others"] = np.fromiter(self.others, object)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], heads: ActionHeads, n_features: int) -> Self:
        """
        Rebuild a mixture from arrays of unknown origin.

        :raises ValueError: If they are malformed.
        """
        forest = Forest.from_arrays(arrays, n_features, heads.n_levels)
        groups = np.array(arrays["groups"])
        weights = np.array(arrays["weights"])
        if weights.dtype != np.float64 or weights.ndim != 1 or not (np.all(weights > 0) and np.isclose(weights.sum(), 1)):
            raise ValueError("the array 'weights' is not a probability vector")
        well_shaped = groups.dtype == np.int64 and groups.shape == (len(weights) + 1,)
        if not well_shaped or groups[0] != 0 or groups[-1] != len(forest) or np.any(groups[1:] < groups[:-1]):
            raise ValueError("the array 'groups' does not divide the trees into components")
        others = arrays.get("others", np.fromiter([()] * len(weights), object))
        if others.dtype != object or others.shape != weights.shape:
            raise ValueError("the array 'others' does not hold weak policies for each component")
        return cls(heads, forest, groups, weights, tuple(others))
