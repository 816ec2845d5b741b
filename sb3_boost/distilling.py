"""``distill`` for any teacher."""

from collections.abc import Sequence
from typing import Any

from sb3_boost.boosting import BoostedPolicyIteration
from sb3_boost.boosting.distillation import Distiller, Teacher, adopt_env
from sb3_boost.common.actions import DEFAULT_FLOAT_LEVELS, ActionLevels, is_float_box
from sb3_boost.common.algorithm import ArrayAlgorithm
from sb3_boost.common.env.normalization import frozen
from sb3_boost.common.env.vec_env import AnyEnv
from sb3_boost.common.external_policy import ExternalPolicy, forget_episodes, lend_statistics
from sb3_boost.common.settings import parameter_names, refuse_unknown


def distill(
    teacher: Any,
    env: AnyEnv | None = None,
    max_leaves: int = 8,
    n_trees: int = 1,
    *,
    feature_names: Sequence[str] | None = None,
    action_levels: ActionLevels | None = None,
    seed: int | None = None,
    **settings: Any,
) -> BoostedPolicyIteration:
    """
    A model of a few small trees that imitates ``teacher``. Its ``distillation`` says how well.

    :param teacher: An SB3 model, a function from an observation to an action, or a fitted scikit-learn estimator.
        A model that has its ``VecNormalize`` is shown observations under those statistics, whatever ``env`` returns.
    :param env: Where to play; by default the teacher's own. The copy takes observations as this env returns them.
    :param max_leaves: Most leaves in a tree.
    :param n_trees: The number of trees.
    :param feature_names: A name for each number in the observation.
    :param action_levels: For a Box action space, a grid for the copy.
    :param seed: Makes the result repeatable.
    :param settings: The others of :meth:`BoostedPolicyIteration.distill`, such as ``monotone`` and ``max_steps``.
    """
    has_changes = not (feature_names is None and action_levels is None and seed is None)
    if isinstance(teacher, BoostedPolicyIteration) and not has_changes:
        return teacher.distill(max_leaves, n_trees, env=env, **settings)
    refuse_unknown("distill", settings, parameter_names(Distiller))
    distiller = Distiller(max_leaves, n_trees, **settings)
    if isinstance(teacher, ArrayAlgorithm) and not isinstance(teacher, BoostedPolicyIteration) and action_levels is None:
        student = _student_on_the_same_grid(teacher, env, feature_names, seed)
        student._distillation = list(distiller.run(Teacher(teacher.policy.decider), student, teacher.ep_info_buffer))
        return student

    own_env = getattr(teacher, "env", None)
    if env is None and own_env is None:
        raise ValueError("Distilling plays episodes. Pass an env, as in distill(teacher, 'CartPole-v1').")
    if isinstance(teacher, ArrayAlgorithm):
        feature_names = feature_names or teacher.feature_names
        action_levels = teacher.action_levels if action_levels is None else action_levels
    lend_statistics(teacher, env)
    student = BoostedPolicyIteration(
        env=own_env if env is None else env,
        feature_names=feature_names,
        action_levels=action_levels,
        truncation_is_terminal=getattr(teacher, "truncation_is_terminal", False),
        seed=seed,
    )
    policy = student.policy
    student.normalization = policy.encoder.normalization
    student._n_updates = 1
    external = ExternalPolicy(teacher, policy.encoder, policy.heads, "The teacher")
    forget_episodes(teacher, student.env)
    with frozen(student.env):
        student._distillation = list(distiller.run(Teacher(external), student, getattr(teacher, "ep_info_buffer", None)))
    return student


def _student_on_the_same_grid(
    teacher: ArrayAlgorithm, env: AnyEnv | None, feature_names: Sequence[str] | None, seed: int | None
) -> BoostedPolicyIteration:
    action_levels = teacher.policy.action_levels
    student = BoostedPolicyIteration(
        feature_names=feature_names or teacher.feature_names,
        action_levels=DEFAULT_FLOAT_LEVELS if action_levels is None and is_float_box(teacher.action_space) else action_levels,
        truncation_is_terminal=teacher.truncation_is_terminal,
        seed=teacher.seed if seed is None else seed,
        _init_setup_model=False,
    )
    adopt_env(student, teacher, env)
    return student
