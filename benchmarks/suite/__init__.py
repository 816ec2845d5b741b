"""Probes and tasks on which the default learner is developed and judged. Run it with `python -m benchmarks.suite`."""
