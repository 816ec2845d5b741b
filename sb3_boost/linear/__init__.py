"""Feature maps and linear models: arrays in, arrays out."""

from sb3_boost.linear.kernel_class import KernelClass
from sb3_boost.linear.oracle import FittedFunction, FunctionClass, LinearClass, Verdict, check_shift

__all__ = ["FittedFunction", "FunctionClass", "KernelClass", "LinearClass", "Verdict", "check_shift"]
