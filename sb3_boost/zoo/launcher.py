"""The zoo has no plugin hook, so this adds to its tables and then calls its scripts."""

import argparse
import pkgutil
import sys
from collections.abc import Sequence

from sb3_boost.common.extras import require
from sb3_boost.common.settings import suggest
from sb3_boost.zoo.algorithms import ALGORITHMS, zoo_class

SCRIPTS = {
    "train": ("rl_zoo3.train:train", "train, resume or tune with RL Zoo"),
    "enjoy": ("rl_zoo3.enjoy:enjoy", "watch a trained model with RL Zoo"),
    "plot_train": ("rl_zoo3.plots:plot_train", "plot training returns with RL Zoo"),
    "all_plots": ("rl_zoo3.plots:all_plots", "gather and plot evaluations with RL Zoo"),
    "plot_from_file": ("rl_zoo3.plots:plot_from_file", "plot what all_plots gathered with RL Zoo"),
}
# These go first, so the user's own flags win. With its default folder, enjoy would look for the model online.
_DEFAULT_FLAGS = {"train": ["--algo", "boost"], "enjoy": ["--algo", "boost", "--folder", "logs"]}


def require_zoo() -> None:
    require("zoo", "rl_zoo3", "requests", "seaborn", "matplotlib", "tqdm")


def register() -> None:
    """Make ``boost`` and ``dmq`` known to the zoo, with their configs and search spaces. Call it before the zoo's scripts."""
    require_zoo()
    import rl_zoo3.train
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

    from sb3_boost.zoo.experiment import Experiment
    from sb3_boost.zoo.search import SAMPLERS, nest

    for name in ALGORITHMS:
        rl_zoo3.ALGOS[name] = zoo_class(name)
        HYPERPARAMS_SAMPLER[name] = SAMPLERS[name]
        HYPERPARAMS_CONVERTER[name] = nest
    rl_zoo3.train.ExperimentManager = Experiment  # type: ignore[misc]


def run_script(name: str, flags: Sequence[str]) -> None:
    """Run one of :data:`SCRIPTS` as if ``flags`` were its command line."""
    register()
    flags = [*_DEFAULT_FLAGS.get(name, []), *flags]
    if name in _DEFAULT_FLAGS:
        _check_flags(flags)
    own_flags = sys.argv
    sys.argv = [f"sb3-boost {name}", *flags]
    try:
        pkgutil.resolve_name(SCRIPTS[name][0])()
    except AssertionError as error:
        if name == "enjoy" and "folder was not found" in str(error):
            raise ValueError(f"{error}. Check --algo, --env and --folder, or run sb3-boost train first.") from error
        raise
    finally:
        sys.argv = own_flags


def _check_flags(flags: Sequence[str]) -> None:
    """Catch what the zoo would bury under a page of usage, or a traceback."""
    from rl_zoo3 import ALGOS
    from rl_zoo3.utils import StoreDict

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--algo", nargs="?")
    parser.add_argument("-params", "--hyperparams", "--env-kwargs", "--eval-env-kwargs", nargs="*", action=StoreDict)
    try:
        algo = parser.parse_known_args(flags)[0].algo
    except (NameError, SyntaxError) as error:
        example = "booster:\"'online'\""
        raise ValueError(f"The zoo reads KEY:VALUE as Python ({error}). Quote text twice, as in {example}.") from error
    if algo not in ALGOS:
        raise ValueError(f"There is no algorithm '{algo}'. {suggest(algo, ALGOS)}")
