"""Everything between the user's env and a learner: vector envs, wrappers, observations, resets and normalisation."""
