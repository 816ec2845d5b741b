"""A policy as one C99 file. The data come from here, and the code from ``c_templates``."""

import json
import re
from collections.abc import Iterable
from string import Template
from typing import Any, NamedTuple, cast

import numpy as np

from sb3_boost.common.actions import ActionHeads
from sb3_boost.common.env.observations import rounding_of
from sb3_boost.common.settings import suggest
from sb3_boost.export import c_templates as code
from sb3_boost.export.program import LinearRule, Program, RealRule, TreeRule
from sb3_boost.linear.feature_maps import Basis, Table
from sb3_boost.trees import Forest
from sb3_boost.trees.forest import VALUE_RESOLUTION


class _Precision(NamedTuple):
    """The C type of real numbers, its largest value, an integer type for it, and the size from which it has no fraction."""

    real: str
    REAL_MAX: str
    whole: str
    all_whole: str


PRECISIONS = {
    "float64": _Precision("double", "DBL_MAX", "int64_t", "0x1p53"),
    "float32": _Precision("float", "FLT_MAX", "int32_t", "0x1p24f"),
}


def to_c(program: Program, prefix: str, precision: str) -> str:
    """The source of ``<prefix>_predict``. Every name that it defines starts with ``prefix``."""
    if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII)):
        raise ValueError(f"prefix must be a letter followed by letters, digits and underscores, not {prefix!r}.")
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ValueError(f"precision={precision!r} is not known. {suggest(precision, PRECISIONS)}")
    writer = _Writer(program, np.dtype(precision))
    heads = program.heads
    # The user's names go in last, and what is substituted is not scanned again.
    return Template(writer.file()).substitute(
        PRECISIONS[precision]._asdict(),
        width_check=code.WIDTH_CHECK[PRECISIONS[precision].real],
        p=prefix,
        P=prefix.upper(),
        n_features=program.encoder.n_features,
        n_heads=heads.n_heads,
        n_levels=heads.n_levels,
        action_type=_type_name(writer.action_dtype),
        names="".join(f" *   [{column}] {_inert(name)}\n" for column, name in enumerate(program.encoder.env_names)),
    )


class _Writer:
    """Assembles the template of a file, whose real numbers have the dtype ``real``."""

    def __init__(self, program: Program, real: np.dtype):
        self.program = program
        self.real = real
        dtype = program.heads.dtype
        self.action_dtype = real if dtype.kind == "f" and dtype.itemsize > real.itemsize else dtype
        rule = program.rule
        self.has_action_per_leaf = not isinstance(rule, LinearRule) and rule.is_lone_tree and not program.has_masks
        self.ranks_levels = not (self.has_action_per_leaf or isinstance(rule, RealRule))

    def file(self) -> str:
        program = self.program
        encoder = program.encoder
        parameters = ["const ${real} observation[${P}_N_FEATURES]"]
        notes = []
        tables = []
        if encoder.is_transposed:
            tables.append(self.array("positions", encoder.env_positions))
        position = "${p}_positions[i]" if encoder.is_transposed else "i"
        reading = [Template(code.READ).safe_substitute(position=position, rounding=self.rounding())]
        if encoder.n_categories.any():
            if np.any(np.abs(encoder.starts) + encoder.n_categories > 2 ** (np.finfo(self.real).nmant + 1)):
                raise ValueError(f"{self.real} cannot tell the categories of {encoder.space} apart. Number them from 0.")
            tables += [self.array("n_categories", encoder.n_categories), self.array("first_category", encoder.starts)]
            reading.append(code.READ_CATEGORIES)
        if self.ranks_levels:
            tables.append(self.array("head_starts", program.heads.offsets))
            reading.append(code.ALL_LEGAL)
        if program.takes_masks:
            parameters.append("const unsigned char action_masks[${P}_N_LEVELS]")
            notes.append(code.MASK_NOTE)
            reading.append(code.READ_MASKS)
        if encoder.mask_columns is not None:
            reading.append(Template(code.READ_OBSERVED_MASKS).safe_substitute(first=encoder.mask_columns.start))
        if self.ranks_levels:
            reading.append(code.CHECK_MASKS)
        if program.takes_step:
            parameters.append("unsigned long step")
            notes.append(code.STEP_NOTE)
        return Template(code.FILE).safe_substitute(
            notes="".join(notes),
            parameters=",\n    ".join([*parameters, "${p}_action action[${P}_N_ACTIONS]"]),
            tables="".join(tables),
            choosing="".join(self.choosing()),
            reading="".join(reading),
            legal=", legal" * self.ranks_levels,
            step=", step" if program.takes_step else ", 0" if isinstance(program.rule, LinearRule) else "",
        )

    def rounding(self) -> str:
        encoder = self.program.encoder
        return "".join(
            Template(code.ROUND[rounding]).safe_substitute(first=field.columns.start, stop=field.columns.stop)
            for field, dtype in zip(encoder.fields, encoder.dtypes, strict=True)
            if (rounding := rounding_of(dtype)) and rounding != self.real.name
        )

    def choosing(self) -> list[str]:
        """The definition of ``choose``, and all that it needs."""
        program = self.program
        rule = program.rule
        if isinstance(rule, LinearRule):
            return [self.levels(), *self.linear_q(rule)]
        if self.has_action_per_leaf:
            actions = program.heads.to_env(rule.leaf_choices(program.heads)).reshape(len(rule.forest.nodes), -1)
            return [*self.trees(rule.forest, actions.astype(self.action_dtype), "${p}_action"), code.CHOOSE_LEAF]
        if isinstance(rule, RealRule):
            return [*self.sums(rule), *self.real_action(rule)]
        if len(rule.weights) == 1:  # A projection keeps the order of the scores.
            return [self.levels(), *self.sums(rule), code.RANK_BY_SCORE, code.CHOOSE_PER_HEAD]
        mixture = [_constants(N_COMPONENTS=len(rule.weights)), self.array("weights", rule.weights), code.PRODUCT]
        return [self.levels(), *self.sums(rule), *mixture, code.RANK_BY_MIXTURE, code.CHOOSE_PER_HEAD]

    def levels(self) -> str:
        return self.array("levels", cast(ActionHeads, self.program.heads).levels, "${p}_action")

    def trees(self, forest: Forest, values: np.ndarray, leaf_type: str | None) -> list[str]:
        """The splits, a table of the distinct rows of ``values`` at the leaves, and the function that finds a leaf."""
        forest = self.program.units.raw_forest(forest)
        is_leaf = forest.is_leaf
        splits = forest.nodes[~is_leaf]
        leaves, leaf_rows = np.unique(values[is_leaf], axis=0, return_inverse=True)
        # A split is referred to by its row, and a leaf by -1 - its row.
        references = np.cumsum(~is_leaf) - 1
        references[is_leaf] = -1 - leaf_rows.ravel()
        by_category = bool(np.any(splits["subset"] >= 0))
        rows = [
            f"{{{_literal(threshold)},{split['feature']},{{{references[split['left']]},{references[split['left'] + 1]}}}"
            + (f",{split['subset']}}}" if by_category else "}")
            for split, threshold in zip(splits, _rounded_down(splits["threshold"], self.real), strict=True)
        ]
        struct = Template(code.SPLIT_WITH_SUBSET if by_category else code.SPLIT).safe_substitute(
            feature_type=_integer_type(splits["feature"]), child_type=_integer_type(references)
        )
        parts = [
            struct,
            _define("splits", "${p}_split", rows or ["{0,0,{0,0}}"]),
            self.array("leaves", leaves if len(leaves) else np.zeros(values.shape[1], values.dtype), leaf_type),
            self.array("roots", references[forest.offsets[:-1]]),
        ]
        if by_category:
            parts += [_constants(SUBSET_BYTES=forest.subsets.shape[1]), self.array("subsets", forest.subsets, "uint8_t")]
        return [*parts, code.GOES_RIGHT_WITH_SUBSET if by_category else code.GOES_RIGHT, code.FIND_LEAF]

    def sums(self, rule: TreeRule | RealRule) -> list[str]:
        """Leaves are whole multiples of the resolution, so integers add them up exactly in either precision."""
        forest = rule.forest
        counts = np.rint(forest.values.astype(np.float64) / VALUE_RESOLUTION).astype(np.int64)
        largest_sum = np.maximum.reduceat(np.abs(counts), forest.offsets[:-1]).sum(axis=0) if len(forest) else counts
        return [
            *self.trees(forest, counts, None),
            self.array("groups", rule.groups),
            _constants(SCORE_UNIT=_literal(self.real.type(VALUE_RESOLUTION))),
            f"typedef {'int32_t' if np.all(largest_sum < 2**31) else 'int64_t'} ${{p}}_score;\n",
            code.SUM_TREES,
        ]

    def real_action(self, rule: RealRule) -> list[str]:
        tables = [self.array(name, getattr(rule.heads, name)) for name in ("centre", "half_range", "low", "high")]
        return [*tables, code.PRODUCT, code.CHOOSE_REAL]

    def linear_q(self, rule: LinearRule) -> list[str]:
        n_steps, n_terms, n_choices = rule.weights.shape
        parts = [
            _constants(N_STEPS=n_steps, N_TERMS=n_terms, N_CHOICES=n_choices),
            self.array("weights", rule.weights),
            self.array("intercepts", rule.intercepts),
            self.array("choices", rule.choices + self.program.heads.offsets[:-1]),
            code.PRODUCT,
            code.ADD_TERM,
        ]
        if isinstance(rule.feature_map, Table):
            return [*parts, self.array("strides", rule.feature_map.strides), code.TABLE, code.CHOOSE_JOINTLY]
        return [*parts, *self.basis(rule.feature_map), code.CHOOSE_JOINTLY]

    def basis(self, basis: Basis) -> list[str]:
        return [
            self.array("center", basis.center),
            self.array("scale", basis.scale),
            self.array("constant", np.array([basis.constant])),
            _constants(N_INDICATORS=len(basis.indicators), N_BUMPS=len(basis.bump_centers)),
            self.array("indicators", basis.indicators),
            self.array("bump_centers", basis.bump_centers),
            self.array("bump_sharpness", basis.bump_sharpness),
            *self.seen(),
            code.BASIS,
        ]

    def seen(self) -> list[str]:
        """The function that normalises a feature."""
        units = self.program.units
        if not units.normalized.any():
            return [code.SEEN_AS_IT_IS]
        statistics = {"normalized": units.normalized, "mean": units.mean, "std": units.std, "clip": np.array([units.clip])}
        return [*(self.array(name, values) for name, values in statistics.items()), code.SEEN_NORMALIZED]

    def array(self, name: str, values: np.ndarray, type_name: str | None = None) -> str:
        if values.dtype.kind == "f" and values.dtype.itemsize > self.real.itemsize:
            if np.any(np.isfinite(values) & (np.abs(values) > np.finfo(self.real).max)):
                raise ValueError(
                    f"This policy's {name} are too large for {self.real}. Rescale the observation, or distill it."
                )
            values = values.astype(self.real)
        type_name = type_name or (_type_name(values.dtype) if values.dtype.kind == "f" else _integer_type(values))
        # C has no empty arrays.
        return _define(name, type_name, map(_literal, values.ravel()) if values.size else ["0"])


def _rounded_down(thresholds: np.ndarray, real: np.dtype) -> np.ndarray:
    """A number of that dtype is above the result exactly if it is above the threshold."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(real)
    return np.where(rounded > thresholds, np.nextafter(rounded, real.type(-np.inf)), rounded)


def _constants(**values: int | str) -> str:
    return "".join(f"#define ${{P}}_{name} {value}\n" for name, value in values.items())


def _define(name: str, type_name: str, entries: Iterable[str]) -> str:
    body = re.sub(r"(.{1,120}) ", r"  \1\n", "".join(f"{entry}, " for entry in entries))
    return f"static const {type_name} ${{p}}_{name}[] = {{\n{body}}};\n"


def _integer_type(values: np.ndarray) -> str:
    """The narrowest signed type that holds them."""
    largest = np.abs(values.astype(np.int64)).max(initial=0)
    return f"int{next((bits for bits in (8, 16, 32) if largest < 2 ** (bits - 1)), 64)}_t"


def _type_name(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize <= 4 else "double"
    return f"{'int' if dtype.kind == 'i' else 'uint'}{8 * dtype.itemsize}_t"


def _literal(value: Any) -> str:
    """The shortest text that C reads back as the same number."""
    if value.dtype.kind != "f":
        return str(int(value))
    if np.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f" if value.dtype.itemsize <= 4 else repr(float(value))


def _inert(text: str) -> str:
    """``text`` in quotes, as JSON that can neither end a comment, open one, nor form a trigraph."""
    return re.sub(r"\*(?=/)|(?<=/)\*|\?(?=\?)", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text))
