"""Which algorithm is best on this env? Trains each on several seeds, and reports on them."""

from sb3_boost.compare.comparison import compare
from sb3_boost.compare.report import Comparison
from sb3_boost.compare.training import Run

__all__ = ["Comparison", "Run", "compare"]
