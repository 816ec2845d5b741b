"""Fit a few small trees to another policy."""

from sb3_boost.boosting.distillation.search import Distillation, Distiller, Teacher, adopt_env

__all__ = ["Distillation", "Distiller", "Teacher", "adopt_env"]
