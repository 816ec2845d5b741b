"""
The default learner: a natural policy gradient with a critic, whose steps are boosted trees.

Each mechanism has a row in the ablation table of docs/benchmarks.md; ``benchmarks/suite/ablations.py`` switches it off.
"""
