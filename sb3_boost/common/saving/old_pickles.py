"""Pickles in files of version 1, which name the modules of that release."""

from typing import Any

from sb3_boost.common.saving.foreign_bytecode import Unpickler

#: Where the classes that a user's own may derive from or hold have gone.
_MOVED_MODULES = {
    f"sb3_boost.{old}": f"sb3_boost.{new}"
    for old, new in {
        "boosting.critic_sampler": "boosting.default.sampler",
        "boosting.newton": "boosting.default.newton",
        "common.collector": "common.env.collector",
        "common.observations": "common.env.observations",
    }.items()
}


class _Removed:
    """Stands in for a part of training that no longer exists. A whole model that was pickled held such parts."""

    def __init__(self, *arguments: Any):
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _Unpickler(Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(_MOVED_MODULES.get(module, module), name)
        except ImportError, AttributeError:
            if module.startswith("sb3_boost."):
                return _Removed
            raise


def unpickle_version_1(payload: bytes, system_info: str) -> Any:
    """The object, with any model of this package inside it, such as an ``initial_policy``, rebuilt."""
    unpickler = _Unpickler(payload, system_info)
    loaded = unpickler.load()
    # Last first, so that a model's own initial policy is rebuilt before it.
    parts: dict[int, Any] = unpickler.memo.copy()
    for _, part in sorted(parts.items(), reverse=True):
        if hasattr(type(part), "_rebuild_from_version_1"):
            part._rebuild_from_version_1()
    return loaded
