"""A policy's arrays as C, ONNX, rules, pictures and attributions. Nothing here knows an algorithm."""

from sb3_boost.export.algorithm import ExportableAlgorithm
from sb3_boost.export.program import LinearRule, Program, RealRule, Rule, TreeRule

__all__ = ["ExportableAlgorithm", "LinearRule", "Program", "RealRule", "Rule", "TreeRule"]
