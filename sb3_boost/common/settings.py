"""Checks for what users pass to constructors, with errors that name the fix."""

import annotationlib
import difflib
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

# What to reach for in place of an argument of SB3's neural algorithms. The first that the class has is offered.
_NETWORK_ARGUMENTS = {
    "net_arch": ("booster_kwargs=dict(max_depth=..., n_rounds=...)", "features=..."),
    "activation_fn": ("weak_learner=...", "features=..."),
    "features_extractor_class": ("weak_learner=...", "features=..."),
    "learning_rate": ("booster_kwargs=dict(max_kl=...)",),
    "clip_range": ("booster_kwargs=dict(max_kl=...)",),
    "target_kl": ("booster_kwargs=dict(max_kl=...)",),
    "max_grad_norm": ("booster_kwargs=dict(max_kl=...)",),
    "n_epochs": ("booster_kwargs=dict(n_rounds=...)",),
    "gradient_steps": ("booster_kwargs=dict(n_rounds=...)",),
    "batch_size": ("sampler_kwargs=dict(batch_size=...)",),
    "buffer_size": ("sampler_kwargs=dict(window=...)", "explorer_kwargs=dict(buffer_size=...)"),
    "train_freq": ("n_steps=...",),
    **dict.fromkeys(
        ["ent_coef", "use_sde", "action_noise", "exploration_fraction", "exploration_initial_eps", "exploration_final_eps"],
        ("sampler_kwargs=dict(epsilon=...)", "explorer_kwargs=..."),
    ),
    **dict.fromkeys(
        ["clip_range_vf", "vf_coef", "normalize_advantage", "sde_sample_freq", "learning_starts", "tau", "ortho_init"], ()
    ),
    **dict.fromkeys(["target_update_interval", "optimizer_class", "optimizer_kwargs", "log_std_init"], ()),
}


def check_integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Return ``value`` as an int between ``low`` and ``high``. A whole float, such as ``1e5``, counts."""
    if not _is_number(value) or value != int(value) or not low <= value <= high:
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def check_real(name: str, value: Any, low: float, high: float = math.inf, closed: str = "[]") -> float:
    """Return ``value`` as a finite float in an interval whose brackets are ``closed``."""
    if _is_number(value):
        above = value >= low if closed[0] == "[" else value > low
        below = value <= high if closed[1] == "]" else value < high
        if above and below:
            return float(value)
    raise ValueError(f"{name} must be a number in {closed[0]}{low}, {high}{closed[1]}, not {value!r}.")


def check_flag(name: str, value: Any) -> bool:
    """Return ``value`` as a bool, refusing text such as ``"false"``, which Python would take for true."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def suggest(word: Any, known: Iterable[str]) -> str:
    """A sentence that offers the closest of ``known``, or all of them."""
    known = list(known)
    close = difflib.get_close_matches(str(word), known, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(known) or 'nothing'}."


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Its annotations may name what is imported only for type checking."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters


def parameter_names(cls: type) -> list[str]:
    """The public parameters of a class's constructor, and of its parent's if it passes on ``**kwargs``."""
    names = []
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            _, *parameters = parameters_of(vars(base)["__init__"]).values()
            names += [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and p.name[0] != "_"]
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return list(dict.fromkeys(names))


def refuse_unknown(owner: str, given: Iterable[str], known: Iterable[str], algorithm_settings: Iterable[str] = ()) -> None:
    """
    :param owner: What takes the settings, as the message should name it.
    :param given: The names that the user passed.
    :param known: The names that ``owner`` takes.
    :param algorithm_settings: The algorithm's settings, among which the equivalent of a network's argument is sought.
    """
    known = list(known)
    for name in given:
        if name in known:
            continue
        if name in _NETWORK_ARGUMENTS and algorithm_settings:
            hints = [hint for hint in _NETWORK_ARGUMENTS[name] if hint.partition("=")[0] in algorithm_settings]
            fix = f"Remove it; the nearest equivalent is {hints[0]}." if hints else "Remove it; nothing here needs it."
            raise ValueError(f"'{name}' configures a neural network, and {owner} has none. {fix}")
        raise ValueError(f"{owner} has no setting '{name}'. {suggest(name, known)}")


def find_part[Part](kind: str, choice: Any, built_in: Mapping[str, type[Part]], base: Any) -> type[Part]:
    """The class that ``choice`` names, or is."""
    if isinstance(choice, str) and choice in built_in:
        return built_in[choice]
    if isinstance(choice, type) and issubclass(choice, base):
        return choice
    if isinstance(choice, base):
        raise ValueError(f"{kind} is an instance. Pass the class {type(choice).__name__}, and its arguments in {kind}_kwargs.")
    raise ValueError(
        f"{kind}={choice!r} is neither a known name nor a subclass of {base.__name__}. {suggest(choice, built_in)}"
    )


def make_part[Part](kind: str, part_class: type[Part], kwargs: Any, **shortcuts: Any) -> Part:
    """Build a part, such as a booster, from the user's ``<kind>_kwargs`` and any settings of it given beside them."""
    kwargs = {} if kwargs is None else kwargs
    if not isinstance(kwargs, Mapping):
        raise ValueError(f"{kind}_kwargs must be a dict, not {kwargs!r}.")
    if twice := shortcuts.keys() & kwargs.keys():
        raise ValueError(f"{', '.join(twice)} is given both directly and in {kind}_kwargs. Keep one.")
    kwargs = {**kwargs, **shortcuts}
    refuse_unknown(f"The {kind} {part_class.__name__}", kwargs, parameter_names(part_class))
    return part_class(**kwargs)
