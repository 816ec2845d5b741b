"""The ``sb3-boost`` command. Each subcommand imports what it needs, so that ``--help`` answers at once."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import gymnasium as gym

from sb3_boost.zoo.launcher import SCRIPTS, require_zoo, run_script

# What bad input raises. SB3 and the zoo check theirs with assertions.
_BAD_INPUT = (ValueError, OSError, ImportError, AssertionError, gym.error.Error)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and arguments.command not in SCRIPTS:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        if arguments.command == "compare":
            return _compare(arguments)
        run_script(arguments.command, rest)
    except _BAD_INPUT as error:
        if arguments.traceback:
            raise
        print(f"sb3-boost: error: {' '.join(str(error).split()) or repr(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("sb3-boost: interrupted.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="sb3-boost", description="Train, watch and compare policies of small trees or linear weights.")
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in SCRIPTS.items():
        commands.add_parser(name, help=summary, add_help=False)

    summary = "train several algorithms on one env, and report on them"
    # An option that is left out keeps the default of compare().
    compare = commands.add_parser("compare", help=summary, description=summary, argument_default=argparse.SUPPRESS)
    add = compare.add_argument
    add("env", help="a Gymnasium id")
    algos = "boost, dmq, ppo, dqn, sac, ppo_mask, sbx_ppo, sbx_dqn and sbx_sac"
    add("--algos", nargs="+", metavar="ALGO", help=f"any of {algos} (default: the first four)")
    add("--seeds", type=int, help="runs per algorithm (default: 5)")
    add("--steps", type=float, help="training steps per run (default: 50000)")
    add("--out", default="report", metavar="FOLDER", help="where results are kept and resumed from (default: report)")
    add("--threshold", type=float, help="the return that counts as solved (default: the env's registered one)")
    add("--in-a-row", type=int, dest="n_in_a_row", metavar="N", help="evaluations in a row that must reach it (default: 1)")
    add("--stop-at-threshold", action="store_true", help="end each run when it is solved")
    add("--max-seconds", type=float, help="end each run after this much training")
    add("--eval-episodes", type=int, dest="n_eval_episodes", metavar="N", help="episodes per evaluation (default: 20)")
    add("--eval-interval", type=float, metavar="STEPS", help="steps between evaluations (default: a twentieth of the run)")
    add("--stochastic", action="store_false", dest="deterministic", help="evaluate sampled actions, not greedy ones")
    add("--params", nargs="+", metavar="ALGO.KEY:VALUE", help="settings to change, as in boost.gamma:0.99")
    add("--env-kwargs", nargs="+", metavar="KEY:VALUE", help="arguments for the env, as in size:20")
    add("--gym-packages", nargs="+", metavar="MODULE", help="modules to import because they register envs")
    add("--jobs", type=int, dest="n_jobs", metavar="N", help="local processes (default: one per core)")
    add("--dask", metavar="ADDRESS", help="run on the Dask cluster whose scheduler listens there")
    return parser


def _compare(arguments: argparse.Namespace) -> int:
    require_zoo()
    from sb3_boost.compare import compare

    options = {name: value for name, value in vars(arguments).items() if name not in ("command", "traceback")}
    for module in options.pop("gym_packages", []):
        importlib.import_module(module)
    settings: dict[str, dict[str, Any]] = {}
    for name, value in _read_pairs("--params", options.pop("params", [])).items():
        algo, _, key = name.partition(".")
        if not key:
            raise ValueError(f"--params {name} does not say which algorithm it is for. Write it as in boost.{name}:VALUE.")
        settings.setdefault(algo, {})[key] = value
    env_kwargs = _read_pairs("--env-kwargs", options.pop("env_kwargs", []))

    comparison = compare(settings=settings, env_kwargs=env_kwargs, **options)
    print(f"{comparison}\n\nThe results and the curves are in {arguments.out}.")
    return 1 if comparison.failures else 0


def _read_pairs(option: str, pairs: Sequence[str]) -> dict[str, Any]:
    from sb3_boost.zoo.config import parse_yaml

    values = {}
    for pair in pairs:
        key, _, text = pair.partition(":")
        if not text:
            raise ValueError(f"{option} {pair} has no value. Write it as KEY:VALUE.")
        values[key] = parse_yaml(text, f"{option} {pair}")
    return values
