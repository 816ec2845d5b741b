"""
A policy as an ONNX graph of default-domain operators, in float64.

``ai.onnx.ml``'s tree operators are left aside: many runtimes lack them, or compare in float32.
"""

import json
import math
from typing import Any, cast

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from sb3_boost.common.actions import ActionHeads
from sb3_boost.export.program import LinearRule, Program, RealRule, TreeRule
from sb3_boost.linear.feature_maps import Basis, Table
from sb3_boost.trees import Forest

OPSET = 17


class Graph:
    """Gathers nodes. A value is a name; an array or a number in its place becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        output = output or f"value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [*map(self.value, inputs)], [output], **attributes))
        return output

    def value(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def input(self, name: str, dtype: Any, shape: tuple[int, ...]) -> str:
        self.inputs.append(_batch_of(name, dtype, shape))
        return name

    def real(self, value: str) -> str:
        return self("Cast", value, to=TensorProto.DOUBLE)

    def index(self, value: str) -> str:
        return self("Cast", value, to=TensorProto.INT64)

    def all(self, flags: str, axis: int) -> str:
        return self("Greater", self("ReduceMin", self.real(flags), axes=[axis], keepdims=0), 0.0)

    def sum_in_order(self, terms: str, axis: int) -> str:
        """ReduceSum may add in any order, and so round differently from the Python kernels."""
        return self("Gather", self("CumSum", terms, axis), -1, axis=axis)


def to_onnx(program: Program) -> bytes:
    """A serialised model whose outputs are ``action`` and ``valid``."""
    op = Graph()
    heads = program.heads
    x, readable = _read_observation(op, program)
    if isinstance(program.rule, RealRule):
        action = _real_action(op, program, program.rule, x)
        op("Identity", readable, output="valid")
    else:
        action, has_choice = _categorical_action(op, program, program.rule, x)
        op("And", readable, has_choice, output="valid")
    shape = heads.space.shape or ()
    op("Reshape", action, [-1, *shape], output="action")

    outputs = [_batch_of("action", heads.dtype, shape), _batch_of("valid", bool, ())]
    graph = helper.make_graph(op.nodes, "policy", op.inputs, outputs, op.constants)
    model = helper.make_model_gen_version(graph, producer_name="sb3_boost", opset_imports=[helper.make_opsetid("", OPSET)])
    helper.set_model_props(model, {"feature_names": json.dumps(program.encoder.env_names)})
    return model.SerializeToString()


def _real_action(op: Graph, program: Program, rule: RealRule, x: str) -> str:
    """Shape (batch, head)."""
    heads = rule.heads
    trees = op("Squeeze", _sum_trees(op, program.units.raw_forest(rule.forest), rule.groups, x), [1])
    action = op("Add", op("Mul", trees, heads.half_range), heads.centre)
    action = op("Min", op("Max", action, heads.low), heads.high)
    return op("Cast", action, to=helper.np_dtype_to_tensor_dtype(heads.dtype))


def _categorical_action(op: Graph, program: Program, rule: TreeRule | LinearRule, x: str) -> tuple[str, str]:
    """The action, shape (batch, head), and which rows have a legal one."""
    heads = cast(ActionHeads, program.heads)
    legal = _read_masks(op, program, x)
    # Heads side by side, padded to one size with levels that are never legal.
    positions = np.arange(heads.sizes.max())
    exists = positions < heads.sizes[:, None]
    by_head = np.where(exists, heads.offsets[:-1, None] + positions, 0)
    legal_by_head = op("And", op("Gather", legal, by_head, axis=1), exists)

    if isinstance(rule, TreeRule):
        scores = op("Gather", _sum_trees(op, program.units.raw_forest(rule.forest), rule.groups, x), by_head, axis=2)
        merits = _mix(op, scores, legal_by_head, rule.weights, len(positions))
        levels = op("Add", op("ArgMax", op("Where", legal_by_head, merits, -np.inf), axis=2, keepdims=0), heads.offsets[:-1])
    else:
        choices = rule.choices + heads.offsets[:-1]
        allowed = op.all(op("Gather", legal, choices, axis=1), 2)
        best = op("ArgMax", op("Where", allowed, _q_values(op, program, rule, x), -np.inf), axis=1, keepdims=0)
        levels = op("Gather", choices, best)
    return op("Gather", heads.levels, levels), op.all(op("Not", op.all(op("Not", legal_by_head), 2)), 1)


def _batch_of(name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", *shape])


def _read_observation(op: Graph, program: Program) -> tuple[str, str]:
    """The features, with 0 for a value that ``predict`` would refuse, and which rows have no such value."""
    encoder = program.encoder
    blocks = []
    for (key, space, _), dtype, shape in zip(encoder.fields, encoder.dtypes, encoder.env_shapes, strict=True):
        # A wrapper may return fractions in a space of integers.
        has_fractions = dtype is not None and dtype.kind == "f" and not np.issubdtype(space.dtype, np.floating)
        given = op.input(
            "observation" if key is None else f"observation.{key}", dtype if has_fractions else space.dtype, shape
        )
        blocks.append(op("Reshape", op.real(given), [-1, math.prod(shape)]))
    x = op("Concat", *blocks, axis=1)
    if encoder.is_transposed:
        x = op("Gather", x, encoder.env_positions, axis=1)
    x = op("Sub", x, encoder.starts.astype(np.float64))
    # Categories arrive as integers, so only their range is in doubt.
    above = np.where(encoder.n_categories, -1, -np.inf)
    below = np.where(encoder.n_categories, encoder.n_categories, np.inf)
    in_range = op("And", op("Greater", x, above), op("Less", x, below))
    return op("Where", in_range, x, 0.0), op.all(in_range, 1)


def _read_masks(op: Graph, program: Program, x: str) -> str:
    n_levels = program.heads.n_levels
    columns = program.encoder.mask_columns
    legal = op.input("action_masks", bool, (n_levels,)) if program.takes_masks else _per_row(op, x, np.ones(n_levels, bool))
    if columns is None:
        return legal
    return op("And", legal, op("Not", op("Equal", op("Slice", x, [columns.start], [columns.stop], [1]), 0.0)))


def _per_row(op: Graph, x: str, row: np.ndarray) -> str:
    return op("Expand", row, op("Concat", op("Shape", x, end=1), [len(row)], axis=0))


def _sum_trees(op: Graph, forest: Forest, groups: np.ndarray, x: str) -> str:
    """Shape (batch, component, level)."""
    # Each component is the difference of two running totals, which are exact. A first tree of zero starts them.
    forest = Forest.concatenate([Forest.constant(np.zeros(forest.values.shape[1])), forest])
    at = _per_row(op, x, forest.offsets[:-1])
    if forest.depth:
        at = _descend(op, forest, at, x)
    totals = op("CumSum", op("Gather", op.real(op.value(forest.values)), at), 1)
    return op("Sub", op("Gather", totals, groups[1:], axis=1), op("Gather", totals, groups[:-1], axis=1))


def _descend(op: Graph, forest: Forest, at: str, x: str) -> str:
    """Walk all trees together, a level at a time. A leaf leads to itself."""
    nodes = forest.nodes
    thresholds = op.value(nodes["threshold"])
    features, lefts = (op.value(nodes[name].astype(np.int64)) for name in ("feature", "left"))
    n_bits = 8 * forest.subsets.shape[1]
    if by_category := bool(np.any(nodes["subset"] >= 0)):
        # A first row and a last column of False serve the splits and the values that have no bit.
        bits = op.value(np.pad(np.unpackbits(forest.subsets, axis=1, bitorder="little"), [(1, 0), (0, 1)]).ravel() > 0)
        first_bits = op.value((nodes["subset"].astype(np.int64) + 1) * (n_bits + 1))
    for _ in range(forest.depth):
        value = op("GatherElements", x, op("Gather", features, at), axis=1)
        right = op("Greater", value, op("Gather", thresholds, at))
        if by_category:
            category = op.index(op("Clip", value, 0.0, float(n_bits)))
            right = op("Or", right, op("Gather", bits, op("Add", op("Gather", first_bits, at), category)))
        at = op("Add", op("Gather", lefts, at), op.index(right))
    return at


def _mix(op: Graph, scores: str, legal: str, weights: np.ndarray, head_size: int) -> str:
    """From scores of shape (batch, component, head, level), what ranks the levels of each head."""
    if len(weights) == 1:  # A projection keeps the order of the scores.
        return op("Squeeze", scores, [1])
    legal = above = op("And", op("Unsqueeze", legal, [1]), np.ones((len(weights), 1, 1), bool))
    for _ in range(head_size):  # Michelot's method. Once it has settled, another pass changes nothing.
        total = op("ReduceSum", op("Where", above, scores, 0.0), [3])
        count = op("ReduceSum", op.real(above), [3])
        water = op("Div", op("Sub", total, 1.0), count)
        above = op("And", legal, op("Greater", scores, water))
    return op.sum_in_order(op("Where", above, op("Mul", weights[:, None, None], op("Sub", scores, water)), 0.0), 1)


def _q_values(op: Graph, program: Program, rule: LinearRule, x: str) -> str:
    """Shape (batch, action)."""
    n_steps, n_terms, n_choices = rule.weights.shape
    stage = op("Clip", op.input("step", np.int64, ()), 0, n_steps - 1) if rule.takes_step else op.value([0])
    if isinstance(rule.feature_map, Table):
        cell = op.index(op("ReduceSum", op("Mul", x, rule.feature_map.strides.astype(np.float64)), [1], keepdims=0))
        sums = op("Gather", rule.weights.reshape(-1, n_choices), op("Add", op("Mul", stage, n_terms), cell))
    else:
        terms = op("Unsqueeze", _basis(op, rule.feature_map, _normalize(op, program, x)), [2])
        sums = op.sum_in_order(op("Mul", terms, op("Gather", rule.weights, stage)), 1)
    values = op("Add", sums, op("Gather", rule.intercepts[:, None], stage))
    lowest = np.finfo(np.float64).min
    return op("Where", op("Greater", values, lowest), values, lowest)  # An overflow leaves the action legal.


def _normalize(op: Graph, program: Program, x: str) -> str:
    units = program.units
    if not units.normalized.any():
        return x
    clipped = op("Clip", op("Div", op("Sub", x, units.mean), units.std), -float(units.clip), float(units.clip))
    return op("Where", units.normalized, op.real(op("Cast", clipped, to=TensorProto.FLOAT)), x)


def _basis(op: Graph, basis: Basis, x: str) -> str:
    z = op("Div", op("Sub", x, basis.center), basis.scale)
    blocks = [z, _per_row(op, x, np.array([basis.constant]))]
    if len(basis.indicators):
        columns, categories = basis.indicators.T
        blocks.append(op.real(op("Equal", op("Gather", x, columns, axis=1), categories.astype(np.float64))))
    if len(basis.bump_centers):
        offsets = op("Sub", op("Unsqueeze", z, [2]), basis.bump_centers.T)
        distances = op.sum_in_order(op("Mul", offsets, offsets), 1)
        root = op("Reciprocal", op("Add", op("Mul", basis.bump_sharpness, distances), 1.0))
        square = op("Mul", root, root)
        blocks.append(op("Mul", square, square))
    return op("Concat", *blocks, axis=1)
