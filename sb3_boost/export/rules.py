"""Trees as nested questions, in the env's own units, and as text."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sb3_boost.common.settings import check_integer
from sb3_boost.export.labels import level_names, number, one_line, runs
from sb3_boost.export.program import Program, TreeRule


class Answer(NamedTuple):
    """A leaf in words, and the level of the first head that it favours."""

    text: str
    level: int


class Question(NamedTuple):
    """A split in words, and what follows if it holds and if it does not."""

    text: str
    yes: "Question | Answer"
    no: "Question | Answer"


class Reader:
    """
    Puts trees into words. The leaves of a lone tree name actions; those of an ensemble give scores.

    :param program: A policy made of trees.
    :param action_names: A name for each value of each entry of the action.
    :param digits: Significant digits of a threshold.
    """

    def __init__(self, program: Program, action_names: Sequence[str] | None, digits: int):
        assert isinstance(program.rule, TreeRule)
        self.program, self.rule, self.forest = program, program.rule, program.units.raw_forest(program.rule.forest)
        self.names, self.digits = level_names(program.heads, action_names), check_integer("digits", digits, 1, 17)
        self.is_lone_tree = len(self.forest) == len(self.rule.weights) == 1
        if not len(self.forest):
            raise ValueError("This model has no trees yet. Call learn() first.")

    def outline(self, tree: int) -> Question | Answer:
        """One tree, without the questions whose answer makes no difference."""
        return self._below(self.forest.offsets[check_integer("tree", tree, 0, len(self.forest) - 1)])

    def text(self) -> str:
        """All trees."""
        if self.is_lone_tree:
            return "\n".join(_lines(self.outline(0), ""))
        groups, weights = self.rule.groups, self.rule.weights
        mixes = len(weights) > 1
        method = "project each component's sum on the simplex, mix by weight, " if mixes else ""
        lines = [f"# Add up the trees' scores, {method}and take the highest."]
        for component, weight in enumerate(weights):
            lines += [f"component {component}, weight {number(weight, self.digits)}:"] * mixes
            for tree in range(groups[component], groups[component + 1]):
                lines += [f"{'    ' * mixes}tree {tree}:", *_lines(self.outline(tree), "    " * (1 + mixes))]
        return "\n".join(lines)

    def _below(self, index: int) -> Question | Answer:
        node = self.forest.nodes[index]
        if node["left"] == index:
            return self._answer(self.forest.values[index])
        no, yes = self._below(node["left"]), self._below(node["left"] + 1)
        return yes if yes == no else Question(self._condition(node), yes, no)

    def _condition(self, node: np.void) -> str:
        encoder, column = self.program.encoder, node["feature"]
        name, start = one_line(encoder.names[column]), encoder.starts[column]
        if node["subset"] >= 0:
            members = np.flatnonzero(np.unpackbits(self.forest.subsets[node["subset"]], bitorder="little"))
            return f"{name} in {runs(members + start)}"
        if encoder.n_categories[column]:
            return f"{name} > {start + math.floor(node['threshold'])}"
        return f"{name} > {number(node['threshold'], self.digits)}"

    def _answer(self, scores: np.ndarray) -> Answer:
        program = self.program
        offsets = program.heads.offsets
        rankings = [first + np.argsort(-scores[first:stop], kind="stable") for first, stop in itertools.pairwise(offsets)]
        if not self.is_lone_tree:
            text = ", ".join(f"{name}: {score:+.3g}" for name, score in zip(self.names, scores, strict=True))
        elif program.takes_masks or program.encoder.mask_columns is not None:
            text = "; ".join("first legal of " + ", ".join(self.names[level] for level in order) for order in rankings)
        else:
            text = ", ".join(self.names[order[0]] for order in rankings)
        return Answer(text, int(rankings[0][0]))


def _lines(outline: Question | Answer, indent: str) -> Iterator[str]:
    keyword = "if"
    while isinstance(outline, Question):
        yield f"{indent}{keyword} {outline.text}:"
        yield from _lines(outline.yes, indent + "    ")
        outline, keyword = outline.no, "elif"
    if keyword == "if":
        yield indent + outline.text
    else:
        yield from (f"{indent}else:", f"{indent}    {outline.text}")
