# Algorithms 1 to 3 of the Difference Maximization Q-learning paper. Use it with --conf-file paper.
# They need a horizon, which is the length of an episode, so there is no default entry.

sb3_boost/DeepSea-v0: &paper
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 2000000
  explorer: recursive
  horizon: 10

sb3_boost/CombinationLock-v0:
  <<: *paper
  horizon: 8
