"""The saved model: SB3's zip, with JSON and NumPy arrays in place of pickles. docs/saving.md describes the format."""

import io
import json
import os
import pickle
import uuid
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.utils import get_system_info

from sb3_boost.common.saving.foreign_bytecode import NotDefinedError, Unpickler
from sb3_boost.common.saving.old_pickles import unpickle_version_1
from sb3_boost.common.saving.serialization import NotJsonError, from_json, to_json

FORMAT_VERSION = 2
#: Settings that a whole file of version 1 may lack. Its model had none of them.
_OPTIONAL_IN_VERSION_1 = ("weak_learner", "weak_learner_kwargs", "reset_distribution", "initial_policy")

File = str | os.PathLike | io.BufferedIOBase | IO[bytes]

# What zipfile, json and NumPy raise on bytes that are not what they should be.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, KeyError, TypeError, AttributeError, AssertionError)
_MORE_DAMAGE = (NotImplementedError, RuntimeError, MemoryError, OverflowError)


def write_archive(
    file: File,
    algorithm: str,
    attributes: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    training_state: Mapping[str, np.ndarray],
    built_in: Mapping[str, type],
) -> None:
    """
    :param file: A binary file, or a path, which is replaced only once the new file is complete.
    :param algorithm: The class that can load it.
    :param attributes: Settings and counters. Any that hold a user's Python object are pickled, each by itself.
    :param arrays: The policy's parameters.
    :param training_state: What else training needs in order to go on.
    :param built_in: Classes that are saved by name.
    """
    data: dict[str, Any] = {"format_version": FORMAT_VERSION, "algorithm": algorithm, "attributes": {}, "objects": {}}
    objects = {f"policy.{name}": array for name, array in arrays.items() if array.dtype == object}
    for name, value in attributes.items():
        try:
            data["attributes"][name] = to_json(value, built_in)
        except NotJsonError as error:
            data["objects"][name] = str(error)
            objects[name] = value
    data["names"] = list(attributes)
    data["objects"].update({name: "fitted estimators" for name in objects.keys() - attributes.keys()})

    with writing(file) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("data", json.dumps(data, indent=1))
        for folder, content in [("policy", arrays), ("training", training_state)]:
            for name, array in content.items():
                if array.dtype != object:
                    with archive.open(f"{folder}/{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
        for name, value in objects.items():
            # A setting that cannot be pickled can still be supplied to load(); fitted parameters cannot.
            with suppress(*((pickle.PicklingError, TypeError, AttributeError) if name in attributes else ())):
                archive.writestr(f"objects/{name}.pkl", cloudpickle.dumps(value))
        archive.writestr("_stable_baselines3_version", sb3.__version__)
        archive.writestr("system_info.txt", get_system_info(print_info=False)[1])


@contextmanager
def writing(file: File) -> Iterator[Any]:
    """A binary stream that becomes ``file`` only once it is complete."""
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    path = Path(file)
    path = (path if path.suffix else path.with_name(f"{path.name}.zip")).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        with suppress(FileNotFoundError):
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _read_arrays(members: Mapping[str, bytes], folder: str) -> dict[str, np.ndarray]:
    return {
        Path(name).stem: np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        for name, content in members.items()
        if name.startswith(f"{folder}/") and name.endswith(".npy")
    }


class SavedModel:
    """
    The contents of a saved model. Reading it runs no code from the file.

    :param file: A path, to which ``.zip`` may be added, or a binary file.
    :param algorithm: The class that wants to load it.
    :param built_in: Classes that the file may name.
    :raises ValueError: If the file is damaged, too new, or another algorithm's.
    """

    def __init__(self, file: File, algorithm: str, built_in: Mapping[str, type]):
        if isinstance(file, str | os.PathLike):
            path = Path(file)
            zipped = Path(f"{os.fspath(file)}.zip")
            path = zipped if not path.is_file() and zipped.is_file() else path
            self.name = f"'{path}'"
            content = path.read_bytes()
        else:
            if file.seekable():  # save() leaves it at the end.
                file.seek(0)
            self.name = "The file"
            content = file.read()

        with self.blaming_damage(), zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
            data = dict(json.loads(members["data"]))
        self._check_header(data, algorithm)
        with self.blaming_damage():
            self._attributes = {name: from_json(value, built_in) for name, value in data["attributes"].items()}
            self._objects = {name: (kind, members.get(f"objects/{name}.pkl")) for name, kind in data["objects"].items()}
            self._arrays = _read_arrays(members, "policy")
            self.training_state = _read_arrays(members, "training")
            self.version = data["format_version"]
            #: What was written. Version 1 does not say.
            self._names = [*self._attributes, *self._objects] if self.version == 1 else list(data["names"])
            self.system_info = members.get("system_info.txt", b"").decode()

    @contextmanager
    def blaming_damage(self) -> Iterator[None]:
        """Report whatever goes wrong inside as damage to the file."""
        try:
            yield
        except (*_DAMAGE, *_MORE_DAMAGE) as error:
            raise ValueError(f"{self.name} is damaged or is not a saved model ({error!r}). Restore it from a copy.") from error

    def _check_header(self, data: Mapping[str, Any], algorithm: str) -> None:
        if "format_version" not in data:
            raise ValueError(f"{self.name} was not saved by sb3_boost. Load it with the class that saved it, such as PPO.")
        if data["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"{self.name} has format version {data['format_version']}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade sb3_boost."
            )
        if (saved := data.get("algorithm")) != algorithm:
            raise ValueError(f"{self.name} holds a {saved} model, not a {algorithm}. Load it with {saved}.load.")

    def attributes(self, supplied: Mapping[str, Any], trusted: bool) -> dict[str, Any]:
        """The saved attributes, with those of the same name in ``supplied`` in their place."""
        names = [name for name in self._names if not name.startswith("policy.")]
        if lost := [name for name in names if name not in {*self._attributes, *self._objects, *supplied}]:
            raise ValueError(
                f"{self.name} is damaged: it lacks {', '.join(lost)}. Restore it from a copy, "
                f"or supply what it lacks, with load(..., custom_objects={{'{lost[0]}': ...}})."
            )
        return {
            name: supplied[name]
            if name in supplied
            else self._unpickle(name, trusted)
            if name in self._objects
            else self._attributes[name]
            for name in names
        }

    def plain_attribute(self, name: str) -> Any:
        """An attribute that is no pickle, or None if the file has no such."""
        return self._attributes.get(name)

    def warn_of_defaults(self, settings: list[str]) -> None:
        """Name the settings that the file lacks, if it cannot say whether ``save`` was told to exclude them."""
        lacking = [name for name in settings if name not in _OPTIONAL_IN_VERSION_1]
        if lacking and self.version == 1:
            warnings.warn(f"{self.name} lacks {', '.join(lacking)}: using the default. Pass a value to load.", stacklevel=3)

    def arrays(self, trusted: bool) -> dict[str, np.ndarray]:
        """The policy's parameters."""
        pickled = [name for name in self._objects if name.startswith("policy.")]
        return self._arrays | {name.removeprefix("policy."): self._unpickle(name, trusted) for name in pickled}

    def _unpickle(self, name: str, trusted: bool) -> Any:
        kind, payload = self._objects[name]
        fixes = [] if name.startswith("policy.") else [f"supply it again, with load(..., custom_objects={{'{name}': ...}})"]
        if trusted and payload is not None:
            try:
                if self.version == 1:
                    return unpickle_version_1(payload, self.system_info)
                return Unpickler(payload, self.system_info).load()
            except NotDefinedError as error:
                fixes.append("define it under that name before you call load")
                raise ValueError(f"{self.name} cannot give its {name}: {error} To load it, {' or '.join(fixes)}.") from error
        if payload is not None:
            fixes.append("pass trusted=True if you trust the file, since unpickling can run any code")
        raise ValueError(
            f"{self.name} holds a Python object ({name}: {kind}). To load it, {' or '.join(fixes) or 'save it again'}."
        )
