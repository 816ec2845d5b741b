"""Feature maps and linear models: arrays in, arrays out."""

from sb3_boost.linear.oracle import FunctionClass, LinearClass, Verdict, check_shift

__all__ = ["FunctionClass", "LinearClass", "Verdict", "check_shift"]
