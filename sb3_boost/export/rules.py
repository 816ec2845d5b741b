"""Trees as nested questions, in the env's own units, and as text."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sb3_boost.common.settings import check_integer
from sb3_boost.export.labels import level_names, number, one_line, runs
from sb3_boost.export.program import LinearRule, Program, RealRule, TreeRule


class Answer(NamedTuple):
    """A leaf in words, and the level of the first head that it favours, if any."""

    text: str
    level: int | None


class Question(NamedTuple):
    """A split in words, and what follows if it holds and if it does not."""

    text: str
    yes: Question | Answer
    no: Question | Answer


class Reader:
    """
    Puts trees into words. The leaves of a lone tree name actions, and those of an ensemble give scores.

    :param program: A policy made of trees.
    :param action_names: A name for each value of each entry of the action.
    :param digits: Significant digits of a threshold.
    """

    def __init__(self, program: Program, action_names: Sequence[str] | None, digits: int):
        assert not isinstance(program.rule, LinearRule)
        self.program = program
        self.rule = program.rule
        self.forest = program.units.raw_forest(program.rule.forest)
        self.names = level_names(program.heads, action_names)
        self.digits = check_integer("digits", digits, 1, 17)
        if not len(self.forest):
            raise ValueError("This model has no trees yet. Call learn() first.")
        self._columns = [one_line(name) for name in program.column_names]
        self._overrules = _overruling_tree(program)
        self._scores = self.rule.scores() if isinstance(self.rule, RealRule) else self.forest.values

    def outline(self, tree: int) -> Question | Answer:
        """One tree, without the questions whose answer makes no difference."""
        if self._overrules is not None:
            return self._below(self.forest.offsets[self._overrules + check_integer("tree", tree, 0, 0)])
        return self._below(self.forest.offsets[check_integer("tree", tree, 0, len(self.forest) - 1)])

    def text(self) -> str:
        """All trees."""
        if self.rule.is_lone_tree or self._overrules is not None:
            return "\n".join(_lines(self.outline(0), ""))
        lines = []
        if self.program.has_initial_policy:
            lines.append("# 'rule' is the action of initial_policy. distill(keep_rule=True) sums up where it is overruled.")
        if isinstance(self.rule, RealRule):
            centres = ", ".join(number(centre, self.digits) for centre in self.rule.heads.centre)
            base = "the rule's action" if self.program.has_initial_policy else f"({centres})"
            lines.append(f"# Add the trees to {base}, and clip to the bounds.")
            return "\n".join(lines + self._tree_lines(range(len(self.forest)), ""))
        groups = self.rule.groups
        weights = self.rule.weights
        mixes = len(weights) > 1
        method = "project each component's sum on the simplex, mix by weight, " if mixes else ""
        lines.append(f"# Add up the trees' scores, {method}and take the highest.")
        for component, weight in enumerate(weights):
            lines += [f"component {component}, weight {number(weight, self.digits)}:"] * mixes
            lines += self._tree_lines(range(groups[component], groups[component + 1]), "    " * mixes)
        return "\n".join(lines)

    def _tree_lines(self, trees: range, indent: str) -> list[str]:
        return [line for tree in trees for line in (f"{indent}tree {tree}:", *_lines(self.outline(tree), indent + "    "))]

    def _signed(self, value: float) -> str:
        return f"{'-' if value < 0 else '+'} {number(abs(value), self.digits)}"

    def _below(self, index: int) -> Question | Answer:
        node = self.forest.nodes[index]
        if node["left"] == index:
            return self._answer(index)
        no = self._below(node["left"])
        yes = self._below(node["left"] + 1)
        return yes if yes == no else Question(self._condition(node), yes, no)

    def _condition(self, node: np.void) -> str:
        encoder = self.program.encoder
        column = node["feature"]
        name = self._columns[column]
        members = None
        if node["subset"] >= 0:
            members = np.flatnonzero(np.unpackbits(self.forest.subsets[node["subset"]], bitorder="little"))
        if column >= encoder.n_features and isinstance(self.rule, TreeRule):
            levels = self.names[slice(*self.program.heads.offsets[column - encoder.n_features :][:2])]
            members = np.arange(math.floor(node["threshold"]) + 1, len(levels)) if members is None else members
            return f"{name} in {{{', '.join(levels[member] for member in members)}}}"
        if members is not None:
            return f"{name} in {runs(members + encoder.starts[column])}"
        if column < encoder.n_features and encoder.n_categories[column]:
            return f"{name} > {encoder.starts[column] + math.floor(node['threshold'])}"
        return f"{name} > {number(node['threshold'], self.digits)}"

    def _answer(self, index: int) -> Answer:
        scores = self._scores[index]
        if not (self.rule.is_lone_tree or self._overrules is not None):
            listed = ", ".join(f"{name}: {score:+.3g}" for name, score in zip(self.names, scores, strict=True))
            return Answer(listed, int(np.argmax(scores[: self.program.heads.sizes[0]])))
        if isinstance(self.rule, RealRule):
            if self.program.has_initial_policy:
                values = [
                    f"{rule} {self._signed(score)}" for rule, score in zip(self._columns[-len(scores) :], scores, strict=True)
                ]
            else:
                values = [number(value, self.digits) for value in self.rule.leaf_choices(self.program.heads)[index]]
            return Answer(", ".join(f"{name} = {value}" for name, value in zip(self.names, values, strict=True)), 0)
        return self._categorical_answer(scores)

    def _categorical_answer(self, scores: np.ndarray) -> Answer:
        program = self.program
        offsets = program.heads.offsets
        rankings = [first + np.argsort(-scores[first:stop], kind="stable") for first, stop in itertools.pairwise(offsets)]
        if self._overrules is not None:
            suffix = " if legal" * program.has_masks
            changes = [self.names[order[0]] + suffix for order in rankings if scores[order[0]] > 0]
            rest = ", and otherwise follow the rule" if len(changes) < len(rankings) else ""
            return Answer(", ".join(changes) + rest, int(rankings[0][0])) if changes else Answer("follow the rule", None)
        if program.has_masks:
            text = "; ".join("first legal of " + ", ".join(self.names[level] for level in order) for order in rankings)
        else:
            text = ", ".join(self.names[order[0]] for order in rankings)
        return Answer(text, int(rankings[0][0]))


def _overruling_tree(program: Program) -> int | None:
    """The last tree, if the others only follow the initial policy, and its leaves give 1 to at most one action."""
    forest = program.rule.forest  # type: ignore[union-attr]
    n_heads = program.heads.n_heads
    if not (program.has_initial_policy and isinstance(program.rule, TreeRule) and len(forest) == n_heads + 1):
        return None
    values = forest.values[forest.offsets[n_heads] :]
    per_head = np.add.reduceat(values, program.heads.offsets[:-1], axis=1)
    return n_heads if len(program.rule.weights) == 1 and np.isin(values, (0, 1)).all() and per_head.max() <= 1 else None


def _lines(outline: Question | Answer, indent: str) -> Iterator[str]:
    keyword = "if"
    while isinstance(outline, Question):
        yield f"{indent}{keyword} {outline.text}:"
        yield from _lines(outline.yes, indent + "    ")
        outline = outline.no
        keyword = "elif"
    if keyword == "if":
        yield indent + outline.text
    else:
        yield from (f"{indent}else:", f"{indent}    {outline.text}")
