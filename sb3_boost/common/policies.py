"""What both policies share: an SB3 policy whose parameters are NumPy arrays of any size."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_boost.common.actions import ActionDistribution, ActionHeads, ActionLevels
from sb3_boost.common.env.observations import MASK_KEY, ObservationEncoder

State = tuple[np.ndarray, ...] | None


class Decider(Protocol):
    """All that a policy has learned. It is never modified, so an update is one assignment and a snapshot is a reference."""

    def greedy(self, features: np.ndarray, masks: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The choices of ``deterministic=True``, given how many steps each episode has taken."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The parameters. An array of dtype object holds Python objects, which only a trusted file can restore."""


class ArrayPolicy(BasePolicy):
    """
    :param observation_space: The observation space.
    :param action_space: The action space.
    :param feature_names: A name for each number in the observation.
    :param action_levels: For a Box action space, its grid.
    """

    decider: Decider

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        feature_names: Sequence[str] | None = None,
        action_levels: ActionLevels | None = None,
    ):
        super().__init__(observation_space, action_space, normalize_images=False)
        self.encoder = ObservationEncoder(observation_space, feature_names)
        self.heads = self._make_heads(action_levels)
        self.action_levels = action_levels
        self._all_legal = np.ones((1, self.heads.n_levels), bool)
        #: Whether it was trained with masks from ``env.action_masks()``, and so must be given them.
        self.needs_masks = False
        #: Draws the actions of ``predict``. Training has its own generator, so evaluating does not disturb it.
        self.rng = np.random.default_rng()
        #: How many masks the observation holds. Under a frame stack there are several, and the last is the present one.
        self.n_stacked_masks = 1
        if columns := self.encoder.mask_columns:
            size = columns.stop - columns.start
            self.n_stacked_masks, remainder = divmod(size, self.heads.n_levels)
            if remainder:
                raise self.mask_size_error(size)
            self.encoder.mask_columns = slice(columns.stop - self.heads.n_levels, columns.stop)

    def _make_heads(self, action_levels: ActionLevels | None) -> ActionDistribution:
        return ActionHeads(self.action_space, action_levels)

    def mask_size_error(self, size: int) -> ValueError:
        """The error for a mask in the observation that has ``size`` entries."""
        return ValueError(
            f"The observation's '{MASK_KEY}' has {size} entries, but {self.action_space} needs {self.heads.n_levels}: "
            "one per value of each entry of the action. Resize it, or give the key another name."
        )

    @abstractmethod
    def _decide(
        self, features: np.ndarray, masks: np.ndarray, state: State, episode_start: np.ndarray | None, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        """The choices of :meth:`predict`, and the next state."""

    @abstractmethod
    def _read_decider(self, arrays: Mapping[str, np.ndarray]) -> Decider:
        """Rebuild a decider from its ``to_arrays()``, raising KeyError or ValueError if they do not fit this policy."""

    def predict(
        self,
        observation: Any,
        state: State = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, State]:
        """
        :param observation: One observation or a batch.
        :param state: What the last call returned, for a policy that depends on the step.
        :param episode_start: Which observations begin an episode, for a policy that depends on the step.
        :param deterministic: Take the best action, rather than draw one.
        :param action_masks: Which actions are legal, as in sb3-contrib.
        :return: The action or actions, and the next state.
        """
        features, masks, batched = self.prepare(observation, action_masks)
        choices, state = self._decide(features, masks, state, episode_start, deterministic)
        actions = self.heads.to_env(choices)
        return actions if batched else actions[0, ...], state

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        if isinstance(observation, dict):
            arrays: Any = {key: part.cpu().numpy() for key, part in observation.items()}
        else:
            arrays = observation.cpu().numpy()
        return th.as_tensor(self.predict(arrays, deterministic=deterministic)[0])

    def prepare(self, observation: Any, action_masks: Any = None) -> tuple[np.ndarray, np.ndarray, bool]:
        """The features and masks for a user's observation, and whether it is a batch."""
        if action_masks is None and self.needs_masks:
            raise ValueError(
                "This model was trained with env.action_masks(), so it could choose an illegal action without them. Pass "
                "action_masks=env.action_masks(); evaluate with sb3-contrib's MaskableEvalCallback or its evaluate_policy; "
                f"or put the mask in the observation under the key '{MASK_KEY}'."
            )
        features, batched = self.encoder.encode(observation)
        masks = self.legal(features, action_masks)
        return self.extend(features, masks), masks, batched

    def legal(self, features: np.ndarray, action_masks: Any, source: str = "The action mask") -> np.ndarray:
        """The levels that both ``action_masks`` and the mask in the observation allow, where there are such."""
        masks = None if action_masks is None else self.heads.check_masks(action_masks, len(features), source)
        if self.encoder.mask_columns is not None:
            observed = self.encoder.observed_masks(features)
            masks = self.heads.check_masks(observed if masks is None else observed & masks, len(features), source)
        return self._all_legal.repeat(len(features), 0) if masks is None else masks

    def extend(self, features: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """The columns that the decider sees: those of the observation, and any that the policy derives from it."""
        return features

    def to_arrays(self) -> dict[str, np.ndarray]:
        """All parameters, by the names that ``state_dict`` and a saved model use."""
        return {**self.decider.to_arrays(), "needs_masks": np.array(self.needs_masks)}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        """
        Replace all parameters, or none.

        :raises RuntimeError: If the arrays are incomplete, malformed, or those of a policy for other spaces.
        """
        try:
            self.decider = self._read_decider(arrays)
            self.needs_masks = bool(arrays["needs_masks"])
        except KeyError as error:
            raise RuntimeError(f"The parameters do not fit this {type(self).__name__}: {error} is missing.") from error
        except ValueError as error:
            raise RuntimeError(f"The parameters do not fit this {type(self).__name__}: {error}.") from error

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, array in self.to_arrays().items():
            destination[prefix + name] = array.copy() if array.dtype == object else th.from_numpy(array.copy())

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Like PyTorch's, but the sizes may differ from the present ones."""
        given = {
            name: value.detach().cpu().numpy() if th.is_tensor(value) else np.asarray(value)
            for name, value in state_dict.items()
        }
        previous = self.decider, self.needs_masks
        self.load_arrays(given if strict else {**self.to_arrays(), **given})
        unexpected = sorted(given.keys() - self.to_arrays().keys())
        if strict and unexpected:
            self.decider, self.needs_masks = previous
            raise RuntimeError(f"The parameters do not fit this {type(self).__name__}: {unexpected} are unexpected.")
        return th.nn.modules.module._IncompatibleKeys([], unexpected)

    def check_parameters(self) -> None:
        """Raise a ValueError if the parameters could not be loaded again, as when training has left NaN in them."""
        try:
            self._read_decider(self.to_arrays())
        except ValueError as error:
            raise ValueError(
                f"This policy is broken: {error}. Nothing was written. Go on from an earlier checkpoint."
            ) from error

    def save(self, path: str) -> None:
        """Pickle the policy alone, as SB3 does, with the format in which it reads observations."""
        self.check_parameters()
        saved = {"state_dict": self.state_dict(), "data": self._get_constructor_parameters()}
        th.save(saved | {"observation_format": self.encoder.get_format()}, path)

    @classmethod
    def load(cls, path: str, device: th.device | str = "auto") -> Self:
        """Unpickle what :meth:`save` wrote, which can run any code."""
        saved = th.load(path, weights_only=False)
        policy = cls(**saved["data"] | cls.settings_for(saved["state_dict"], saved["data"]))
        policy.load_state_dict(saved["state_dict"])
        policy.encoder.set_format(**saved.get("observation_format") or policy.encoder.format_of_version_1())
        return policy

    @classmethod
    def settings_for(cls, arrays: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that a saved policy had by default, if the default has changed since."""
        return {}

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "feature_names": self.encoder.names,
            "action_levels": self.action_levels,
        }
