"""Logged steps, in any of the forms that ``learn_offline`` takes, as checked arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_boost.common.env.collector import Step
from sb3_boost.common.env.observations import leaf_spaces
from sb3_boost.common.settings import refuse_unknown, suggest
from sb3_boost.dmq.policies import LinearQPolicy

REQUIRED = ("observations", "actions", "rewards", "next_observations", "terminations")
OPTIONAL = ("truncations", "action_masks", "next_action_masks")


def read_log(data: Any, columns: Mapping[str, Any], policy: LinearQPolicy) -> Step:
    """
    :param data: A mapping of arrays, an SB3 replay buffer, or a DataFrame.
    :param columns: For a DataFrame, the column or columns of each array.
    :param policy: Knows the spaces.
    :return: A step with a row for each row of the log.
    """
    refuse_unknown("learn_offline", columns, [*REQUIRED, *OPTIONAL])
    if hasattr(data, "iloc"):
        arrays = _from_table(data, columns, policy)
    elif columns:
        raise ValueError(
            f"{', '.join(columns)} name columns of a DataFrame, and data is a {type(data).__name__}. Remove them."
        )
    elif isinstance(data, ReplayBuffer):
        arrays = _from_replay_buffer(data, policy)
    elif isinstance(data, Mapping):
        arrays = dict(data)
    else:
        raise ValueError(f"data must be a dict of arrays, a replay buffer or a DataFrame, not a {type(data).__name__}.")
    if missing := [name for name in REQUIRED if arrays.get(name) is None]:
        raise ValueError(f"data lacks '{missing[0]}'. It needs {', '.join(REQUIRED)}. {suggest(missing[0], map(str, arrays))}")
    return _checked({name: arrays[name] for name in (*REQUIRED, *OPTIONAL) if arrays.get(name) is not None}, policy)


def _from_table(table: Any, columns: Mapping[str, Any], policy: LinearQPolicy) -> dict[str, Any]:
    encoder = policy.encoder
    chosen = {name: name for name in (*REQUIRED, *OPTIONAL) if name in table.columns} | dict(columns)
    chosen = {name: labels for name, labels in chosen.items() if labels is not None}
    arrays = {}
    for name in REQUIRED:
        if name not in chosen:
            raise ValueError(f"Say which column or columns hold the {name}, as in {name}=... They are {list(table.columns)}.")
    for name, labels in chosen.items():
        labels = list(labels) if np.ndim(labels) else [labels]
        for label in labels:
            if list(table.columns).count(label) != 1:
                raise ValueError(f"{name}: the DataFrame must have one column {label!r}. {suggest(label, map(str, table))}")
        values = _numbers(name, table[labels].to_numpy())
        if name.endswith("observations"):
            if len(labels) != encoder.n_features:
                raise ValueError(f"{name} names {len(labels)} column(s). Name one for each of {encoder.names}, in that order.")
            if labels != encoder.names and set(labels) == set(encoder.names):
                raise ValueError(f"{name} lists the features in another order than the space. Use {encoder.names}.")
            values = encoder.from_columns(values)
        arrays[name] = values
    return arrays


def _from_replay_buffer(buffer: Any, policy: LinearQPolicy) -> dict[str, Any]:
    """The steps of one sub-env after another, oldest first."""
    if buffer.action_space != policy.action_space:
        raise ValueError(f"The buffer's actions are in {buffer.action_space}, not {policy.action_space}. Pass its own env.")
    size = buffer.size()
    # With optimize_memory_usage, the oldest observation of a full buffer has been overwritten.
    times = (np.arange(int(buffer.full and buffer.optimize_memory_usage), size) + buffer.pos * buffer.full) % max(size, 1)

    def in_order(array: np.ndarray, shape: tuple[int, ...] = (), offset: int = 0) -> np.ndarray:
        return array[(times + offset) % len(array)].swapaxes(0, 1).reshape(len(times) * buffer.n_envs, *shape)

    def observations(stored: Any, offset: int = 0) -> Any:
        parts = {
            key: in_order(stored if key is None else stored[key], leaf.shape or (), offset)
            for key, leaf in leaf_spaces(buffer.observation_space).items()
        }
        return parts.get(None, parts)

    space = policy.action_space
    actions = in_order(buffer.actions, (policy.heads.n_heads,))
    if isinstance(space, spaces.Box):  # SB3 stores them scaled to [-1, 1].
        low = space.low.ravel().astype(np.float64)
        high = space.high.ravel()
        actions = np.where(np.abs(actions) <= 1, np.clip(low + (actions + 1) / 2 * (high - low), low, high), np.inf)
    following = (
        observations(buffer.observations, 1) if buffer.optimize_memory_usage else observations(buffer.next_observations)
    )
    is_last = np.tile(times == times[-1:], buffer.n_envs)
    return {
        "observations": observations(buffer.observations),
        "actions": actions,
        "rewards": in_order(buffer.rewards),
        "next_observations": following,
        "terminations": in_order(buffer.dones * (1 - buffer.timeouts)),
        "truncations": (in_order(buffer.timeouts) > 0) | is_last,
    }


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        for row, value in enumerate(values):
            try:
                if np.asarray(value, np.float64).shape != np.shape(values[0]):
                    raise ValueError
            except TypeError, ValueError:
                raise ValueError(f"{name} has {value!r} in row {row}. It must hold numbers, as many in each row.") from error
        raise


def _refuse_rows(is_bad: np.ndarray, name: str, values: np.ndarray, fix: str) -> None:
    if is_bad.any():
        row = int(np.argmax(is_bad.reshape(len(is_bad), -1).any(axis=1)))
        raise ValueError(f"{name} has {np.squeeze(values[row])} in row {row}. {fix}")


def _check_lengths(arrays: Mapping[str, Any]) -> int:
    lengths = {}
    for name, values in arrays.items():
        parts = values if isinstance(values, Mapping) else dict(enumerate(values)) if isinstance(values, tuple) else None
        for label, part in ({f"{name}[{key!r}]": part for key, part in parts.items()} if parts else {name: values}).items():
            if not hasattr(part, "__len__"):
                raise ValueError(f"{label} must be an array with a row per step, not {part!r}.")
            lengths[label] = len(part)
    shortest = min(lengths, key=lambda label: lengths[label])
    if lengths[shortest] < max(lengths.values()):
        raise ValueError(f"{shortest} has no row {lengths[shortest]}. Give all arrays one length: they have {lengths}.")
    if not lengths[shortest]:
        raise ValueError("data has no rows. Pass at least one step.")
    return lengths[shortest]


def _checked(arrays: Mapping[str, Any], policy: LinearQPolicy) -> Step:
    n_rows = _check_lengths(arrays)
    heads = policy.heads

    def matrix(name: str, width: int) -> np.ndarray:
        values = _numbers(name, arrays[name])
        if values.size != n_rows * width:
            raise ValueError(f"{name} has the shape {values.shape}. Give it {width} number(s) for each of the {n_rows} rows.")
        _refuse_rows(~np.isfinite(values), name, values, "Fill it in, or drop the row.")
        return values.reshape(n_rows, width)

    def flags(name: str, width: int = 1) -> np.ndarray:
        values = matrix(name, width) if name in arrays else np.zeros((n_rows, width))
        _refuse_rows((values != 0) & (values != 1), name, values, "It must be 0 or 1, or False or True.")
        return values > 0

    def states(name: str, masks_name: str) -> tuple[np.ndarray, np.ndarray]:
        values = arrays[name]
        values = values if isinstance(values, Mapping | tuple) or hasattr(values, "iloc") else _numbers(name, values)
        features, _ = policy.encoder.encode(values, name)
        if len(features) != n_rows:
            raise ValueError(f"{name} must hold an observation of {policy.observation_space} in each of its {n_rows} rows.")
        # A row of False says that the mask is not known.
        masks = flags(masks_name, heads.n_levels) if masks_name in arrays else np.full(heads.n_levels, not policy.needs_masks)
        observed = policy.encoder.observed_masks(features) if policy.encoder.mask_columns else True
        return features, np.broadcast_to(masks & observed, (n_rows, heads.n_levels))

    features, masks = states("observations", "action_masks")
    next_features, next_masks = states("next_observations", "next_action_masks")
    actions = matrix("actions", heads.n_heads)
    _refuse_rows(~heads.contains(actions), "actions", actions, f"That is not in {heads.space}: fix the value or the space.")
    choices = heads.from_env(actions)
    is_legal = np.take_along_axis(masks, choices + heads.offsets[:-1], axis=1)
    is_known = "action_masks" in arrays or not policy.needs_masks
    _refuse_rows(~is_legal & is_known, "actions", actions, "That row's mask forbids it: fix one of them, or drop the row.")
    terminated = flags("terminations")[:, 0]
    done = terminated | flags("truncations")[:, 0]
    rewards = matrix("rewards", 1)[:, 0]
    overflows = np.abs(rewards) > np.finfo(np.float32).max
    _refuse_rows(overflows, "rewards", rewards, "It must be finite as float32: fix or clip it.")
    return Step(features, masks, choices, rewards, next_features, next_masks, terminated, done, np.ones(n_rows, bool))
