"""The methods by which either algorithm's policy is taken out."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from stable_baselines3.common.policies import BasePolicy

from sb3_boost.common.env.normalization import Normalization
from sb3_boost.common.extras import require
from sb3_boost.common.policies import ArrayPolicy
from sb3_boost.common.saving.archive import writing
from sb3_boost.export.action_map import draw_map, map_actions
from sb3_boost.export.c_source import to_c
from sb3_boost.export.program import Program, Rule
from sb3_boost.export.units import Units

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The methods of a policy that an export stands in for.
_DECIDING = ("predict", "prepare", "legal", "extend", "_decide")


class ExportableAlgorithm(ABC):
    """A mixin for an algorithm that can state its greedy policy as arrays."""

    policy: ArrayPolicy
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]]
    normalization: Normalization | None

    @abstractmethod
    def _rule(self) -> Rule:
        """The policy's arrays. Raises ValueError, naming the part, if Python code takes part in a decision."""

    def _program(self) -> Program:
        policy = self.policy
        built_in = self.policy_aliases["MlpPolicy"]
        if changed := [name for name in _DECIDING if getattr(type(policy), name) is not getattr(built_in, name)]:
            raise ValueError(
                f"{type(policy).__name__} overrides {', '.join(changed)}, which is Python code that takes part in decisions. "
                f"Move that logic into a wrapper of the env, and train a {built_in.__name__}."
            )
        units = Units(policy.encoder.fields, self.normalization)
        has_initial_policy = getattr(policy, "initial_policy", None) is not None
        return Program(policy.encoder, units, policy.heads, policy.needs_masks, self._rule(), has_initial_policy)

    def export(self, path: str | os.PathLike, prefix: str = "policy", precision: str = "float64") -> None:
        """
        Write a program that chooses as ``predict(deterministic=True)`` does, from the env's own observations.

        :param path: Ends in ``.c`` or ``.onnx``. An existing file is replaced only once the new one is complete.
        :param prefix: For C, the start of every name that the file defines.
        :param precision: For C, ``"float32"`` gives a file without doubles, for microcontrollers.
        """
        self.policy.check_parameters()
        program = self._program()
        if program.has_initial_policy:
            raise ValueError(
                "This policy depends on initial_policy, which is Python code. Call distill() for one made of trees alone."
            )
        suffix = Path(path).suffix
        if suffix == ".c":
            content = to_c(program, prefix, precision).encode("ascii")
        elif suffix == ".onnx":
            if precision != "float64":
                raise ValueError(f"precision={precision!r} is for C. An ONNX model computes in float64: remove the argument.")
            require("onnx", "onnx")
            from sb3_boost.export.onnx_graph import to_onnx

            content = to_onnx(program)
        else:
            raise ValueError(f"'{path}' names no format. End it in .c or .onnx; to load the model again in Python, use save.")
        with writing(path) as file:
            file.write(content)

    def plot_actions(
        self,
        x: str | int,
        y: str | int,
        *,
        xlim: tuple[float, float] | None = None,
        ylim: tuple[float, float] | None = None,
        at: Mapping[str | int, float] | None = None,
        step: int = 0,
        entry: int = 0,
        action_names: Sequence[str] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """
        Draw the greedy action over two features, in the env's own units, with every action legal.

        Where it is not what ``initial_policy`` would do, the map is hatched.

        :param x: The name or the position of a feature.
        :param y: Another.
        :param xlim: The range of ``x``; by default, that of its space.
        :param ylim: The range of ``y``.
        :param at: Values for the other features. By default each is the value of its space that is nearest to 0.
        :param step: For a policy with a horizon, the steps taken so far.
        :param entry: For real-valued actions, which entry of the action to draw.
        :param action_names: A name for each value of each entry of the action.
        :param ax: Where to draw; by default, in a new pyplot figure.
        """
        units = Units(self.policy.encoder.fields, self.normalization)
        return draw_map(map_actions(self.policy, units, (x, y), (xlim, ylim), at or {}, step), entry, action_names, ax)
