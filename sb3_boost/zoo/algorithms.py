"""The algorithms of this package, as the zoo knows them."""

import pkgutil
from pathlib import Path
from typing import Any

#: By the zoo's name for each.
ALGORITHMS = {"boost": "sb3_boost:BoostedPolicyIteration", "dmq": "sb3_boost:DMQ"}


class _TrustsRunFolders:
    """The zoo runs code from the YAML and the pickles of a run's folder, so a model in one is trusted likewise."""

    @classmethod
    def load(cls, path: Any, *args: Any, **kwargs: Any) -> Any:
        is_in_run_folder = isinstance(path, str | Path) and any(Path(path).parent.glob("*/args.yml"))
        return super().load(path, *args, **{"trusted": is_in_run_folder, **kwargs})  # type: ignore[misc]


def zoo_class(name: str) -> Any:
    """The class that the zoo's scripts use for one of :data:`ALGORITHMS`. They have no flag for ``trusted``."""
    algorithm = pkgutil.resolve_name(ALGORITHMS[name])
    return type(algorithm.__name__, (_TrustsRunFolders, algorithm), {"__module__": __name__})
