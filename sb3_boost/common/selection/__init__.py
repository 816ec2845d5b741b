"""Which iterate ``learn`` leaves (the boosting paper's Algorithm 1, lines 7-8), and when ``learn()`` stops."""
