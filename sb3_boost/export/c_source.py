"""A policy as one C99 file. The data come from here, and the code from ``c_templates``."""

import json
import re
from collections.abc import Iterable
from string import Template
from typing import Any

import numpy as np

from sb3_boost.common.env.observations import ObservationEncoder, rounding_of
from sb3_boost.export import c_templates as code
from sb3_boost.export.program import LinearRule, Program, TreeRule
from sb3_boost.linear.feature_maps import Basis, Table


def to_c(program: Program, prefix: str) -> str:
    """The source of ``<prefix>_predict``. Every name that it defines starts with ``prefix``."""
    if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII)):
        raise ValueError(f"prefix must be a letter followed by letters, digits and underscores, not {prefix!r}.")
    encoder, heads, rule = program.encoder, program.heads, program.rule
    parameters = ["const double observation[${P}_N_FEATURES]"]
    notes = []
    tables = [_array("head_starts", heads.offsets), _array("levels", heads.levels, "${p}_action")]
    if encoder.is_transposed:
        tables.append(_array("positions", encoder.env_positions))
    position = "${p}_positions[i]" if encoder.is_transposed else "i"
    reading = [Template(code.READ).safe_substitute(position=position, rounding=_rounding(encoder))]
    if encoder.n_categories.any():
        tables += [_array("n_categories", encoder.n_categories), _array("first_category", encoder.starts)]
        reading.append(code.READ_CATEGORIES)
    if program.takes_masks:
        parameters.append("const unsigned char action_masks[${P}_N_LEVELS]")
        notes.append(code.MASK_NOTE)
        reading.append(code.READ_MASKS)
    if encoder.mask_columns is not None:
        reading.append(Template(code.READ_OBSERVED_MASKS).safe_substitute(first=encoder.mask_columns.start))
    if program.takes_step:
        parameters.append("unsigned long step")
        notes.append(code.STEP_NOTE)
    choosing = _trees(program, rule) if isinstance(rule, TreeRule) else _linear(program, rule)

    frame = Template(code.FILE).safe_substitute(
        notes="".join(notes),
        parameters=",\n    ".join([*parameters, "${p}_action action[${P}_N_ACTIONS]"]),
        tables="".join(tables),
        choosing="".join(choosing),
        reading="".join(reading),
        step=", step" if program.takes_step else ", 0" if isinstance(rule, LinearRule) else "",
    )
    # The user's names go in last, and what is substituted is not scanned again.
    return Template(frame).substitute(
        p=prefix,
        P=prefix.upper(),
        n_features=encoder.n_features,
        n_heads=heads.n_heads,
        n_levels=heads.n_levels,
        action_type=_type_name(heads.levels.dtype),
        names="".join(f" *   [{column}] {_inert(name)}\n" for column, name in enumerate(encoder.env_names)),
    )


def _rounding(encoder: ObservationEncoder) -> str:
    return "".join(
        Template(code.ROUND[rounding]).substitute(first=field.columns.start, stop=field.columns.stop)
        for field, dtype in zip(encoder.fields, encoder.dtypes, strict=True)
        if (rounding := rounding_of(dtype))
    )


def _trees(program: Program, rule: TreeRule) -> list[str]:
    forest = program.units.raw_forest(rule.forest)
    is_leaf, splits = forest.is_leaf, forest.nodes[~forest.is_leaf]
    leaves, leaf_rows = np.unique(forest.values[is_leaf], axis=0, return_inverse=True)
    # A split is referred to by its row, and a leaf by -1 - its row.
    references = np.cumsum(~is_leaf) - 1
    references[is_leaf] = -1 - leaf_rows.ravel()
    children = zip(references[splits["left"]], references[splits["left"] + 1], strict=True)
    by_category = bool(np.any(splits["subset"] >= 0))
    rows = [
        f"{{{_literal(split['threshold'])},{split['feature']},{{{left},{right}}}"
        + (f",{split['subset']}}}" if by_category else "}")
        for split, (left, right) in zip(splits, children, strict=True)
    ]
    parts = [
        code.SPLIT_WITH_SUBSET if by_category else code.SPLIT,
        _define("splits", "${p}_split", rows or ["{0,0,{0,0}}"]),
        _array("leaves", leaves if len(leaves) else np.zeros(program.heads.n_levels, np.float32)),
        _array("roots", references[forest.offsets[:-1]]),
        _array("groups", rule.groups),
    ]
    if by_category:
        parts += [_constants(SUBSET_BYTES=forest.subsets.shape[1]), _array("subsets", forest.subsets, "uint8_t")]
    parts += [code.GOES_RIGHT_WITH_SUBSET if by_category else code.GOES_RIGHT, code.SUM_TREES]
    if len(rule.weights) == 1:  # A projection keeps the order of the scores.
        return [*parts, code.RANK_BY_SCORE, code.CHOOSE_PER_HEAD]
    mixture = [_constants(N_COMPONENTS=len(rule.weights)), _array("weights", rule.weights)]
    return [*parts, *mixture, code.PRODUCT, code.RANK_BY_MIXTURE, code.CHOOSE_PER_HEAD]


def _linear(program: Program, rule: LinearRule) -> list[str]:
    n_steps, n_terms, n_choices = rule.weights.shape
    parts = [
        _constants(N_STEPS=n_steps, N_TERMS=n_terms, N_CHOICES=n_choices),
        _array("weights", rule.weights),
        _array("intercepts", rule.intercepts),
        _array("choices", rule.choices + program.heads.offsets[:-1]),
        code.PRODUCT,
        code.ADD_TERM,
    ]
    if isinstance(rule.feature_map, Table):
        return [*parts, _array("strides", rule.feature_map.strides), code.TABLE, code.CHOOSE_JOINTLY]
    return [*parts, *_basis(program, rule.feature_map), code.CHOOSE_JOINTLY]


def _basis(program: Program, basis: Basis) -> list[str]:
    units = program.units
    parts = [
        _array("center", basis.center),
        _array("scale", basis.scale),
        _array("constant", np.array([basis.constant])),
        _constants(N_INDICATORS=len(basis.indicators), N_BUMPS=len(basis.bump_centers)),
        _array("indicators", basis.indicators),
        _array("bump_centers", basis.bump_centers),
        _array("bump_sharpness", basis.bump_sharpness),
    ]
    if not units.normalized.any():
        return [*parts, code.SEEN_AS_IT_IS, code.BASIS]
    statistics = {"normalized": units.normalized, "mean": units.mean, "std": units.std, "clip": np.array([units.clip])}
    return [*parts, *(_array(name, values) for name, values in statistics.items()), code.SEEN_NORMALIZED, code.BASIS]


def _constants(**values: int) -> str:
    return "".join(f"#define ${{P}}_{name} {value}\n" for name, value in values.items())


def _array(name: str, values: np.ndarray, type_name: str | None = None) -> str:
    if type_name is None:
        is_small_integer = values.dtype.kind == "i" and np.all(np.abs(values) < 2**31)
        type_name = "int32_t" if is_small_integer else _type_name(values.dtype)
    # C has no empty arrays.
    return _define(name, type_name, map(_literal, values.ravel()) if values.size else ["0"])


def _define(name: str, type_name: str, entries: Iterable[str]) -> str:
    body = re.sub(r"(.{1,120}) ", r"  \1\n", "".join(f"{entry}, " for entry in entries))
    return f"static const {type_name} ${{p}}_{name}[] = {{\n{body}}};\n"


def _type_name(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize <= 4 else "double"
    return f"{'int' if dtype.kind == 'i' else 'uint'}{8 * dtype.itemsize}_t"


def _literal(value: Any) -> str:
    """The shortest text that C reads back as the same number."""
    if value.dtype.kind != "f":
        return str(int(value))
    if np.isinf(value):
        return "HUGE_VAL" if value > 0 else "-HUGE_VAL"
    return f"{np.float32(value)!s}f" if value.dtype.itemsize <= 4 else repr(float(value))


def _inert(text: str) -> str:
    """``text`` in quotes, as JSON that can neither end a comment, open one, nor form a trigraph."""
    return re.sub(r"\*(?=/)|(?<=/)\*|\?(?=\?)", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text))
