# Algorithms 1 to 3 of "A Boosting Approach to Reinforcement Learning", with the shortcuts of its experiments: a constant step,
# a few policies kept, and one dataset for all rounds. Use it with --conf-file paper.

default: &default
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 2000000
  booster: frank_wolfe
  sampler: rollout

# The paper's experiment, which tries 20, 50 and 100 rounds. Its long step makes the return swing between iterations.
CartPole-v1: &experiment
  <<: *default
  booster_kwargs: {n_rounds: 20, step_size: 0.9, max_components: 3}
  weak_learner_kwargs: {max_depth: 3}

LunarLander-v3:
  <<: *experiment
