# The settings that Theorem 7 of "A Boosting Approach to Reinforcement Learning" is about, in the episodic model.
# Use it with --conf-file theorem_7. The theorem's N and M depend on the accuracy that you want, and are far larger than these.

default:
  policy: MlpPolicy
  n_envs: 32
  n_timesteps: 5000000
  gamma: 0.9
  booster: frank_wolfe
  booster_kwargs:
    n_rounds: 16  # N
    alpha: 0.5  # The edge of your weak learner
    step_size: episodic  # min(1, 2 C / t)
    mismatch: 1  # C
    max_components: null  # Keep every policy
  sampler: rollout
  sampler_kwargs:
    n_samples: 500  # M
    fresh: true  # A dataset for each round
