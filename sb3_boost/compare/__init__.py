"""Which algorithm is best on this env? And which of these finished policies?"""

from sb3_boost.compare.comparison import compare
from sb3_boost.compare.policies import PolicyComparison, compare_policies
from sb3_boost.compare.report import Comparison
from sb3_boost.compare.training import Run

__all__ = ["Comparison", "PolicyComparison", "Run", "compare", "compare_policies"]
