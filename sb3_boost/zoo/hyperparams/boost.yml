# BoostedPolicyIteration. The defaults are for a good policy soon. Entries that change them are for the best final return:
# less noise in the actions, a longer view and smaller steps.

default: &default
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 200000

# Classic control

CartPole-v1:
  <<: *default
  n_timesteps: 100000

Acrobot-v1: &patient
  <<: *default
  n_envs: 32
  n_timesteps: 600000
  gamma: 0.997
  gae_lambda: 0.97
  booster_kwargs: {max_kl: 0.015}
  sampler_kwargs: {epsilon: 0.01}

MountainCar-v0:
  <<: *patient

MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 20000

Pendulum-v1:
  <<: *default
  n_timesteps: 30000

# Box2D

LunarLander-v3:
  <<: *default
  n_envs: 16
  n_timesteps: 1000000
  gamma: 0.999
  gae_lambda: 0.9
  booster_kwargs: {max_depth: 7, max_kl: 0.015, max_trees: 3000}
  sampler_kwargs: {epsilon: 0.01, n_units: 768}

LunarLanderContinuous-v3:
  <<: *default
  n_timesteps: 200000

BipedalWalker-v3:
  <<: *default
  n_timesteps: 500000

# MuJoCo

InvertedPendulum-v5: &small_mujoco
  <<: *default
  n_timesteps: 100000

InvertedDoublePendulum-v5:
  <<: *small_mujoco

Reacher-v5:
  <<: *small_mujoco
  gamma: 0.95

HalfCheetah-v5: &locomotion
  <<: *default
  n_timesteps: 1000000
  booster_kwargs: {max_depth: 6, max_kl: 0.03, max_trees: 1000}

Walker2d-v5:
  <<: *locomotion

Hopper-v5:
  <<: *locomotion

Ant-v5:
  <<: *locomotion
  gamma: 0.99

Swimmer-v5:
  <<: *locomotion
  # Its best stroke pays off only after hundreds of steps.
  gamma: 0.999
  gae_lambda: 0.95

# Toy text

FrozenLake-v1:
  <<: *default

Taxi-v4:
  <<: *default
  n_timesteps: 500000

CliffWalking-v1:
  <<: *default
  n_timesteps: 100000
  # It has no time limit, so an evaluation might never end.
  env_kwargs: {max_episode_steps: 200}

Blackjack-v1:
  <<: *default

# MiniGrid

MiniGrid-Empty-Random-5x5-v0: &minigrid
  <<: *default
  n_timesteps: 50000
  # Drops the mission, which is text.
  env_wrapper: minigrid.wrappers.ImgObsWrapper

MiniGrid-DoorKey-5x5-v0:
  <<: *minigrid
  n_timesteps: 100000

MiniGrid-Unlock-v0:
  <<: *minigrid
  n_timesteps: 200000

MiniGrid-KeyCorridorS3R1-v0:
  <<: *minigrid
  n_timesteps: 100000

MiniGrid-MultiRoom-N4-S5-v0:
  <<: *minigrid
  n_timesteps: 200000

MiniGrid-DoorKey-8x8-v0: &long_minigrid
  <<: *minigrid
  n_timesteps: 300000
  # Frequent updates with a short view leave a greedy policy with fewer loops.
  n_steps: 96
  gae_lambda: 0.75

MiniGrid-KeyCorridorS3R2-v0:
  <<: *long_minigrid
  n_timesteps: 1000000

# Built in

sb3_boost/DeepSea-v0:
  <<: *default
  n_timesteps: 100000

sb3_boost/CombinationLock-v0:
  <<: *default
  n_timesteps: 100000

sb3_boost/Battery-v0:
  <<: *default
  n_timesteps: 100000

sb3_boost/Catch-v0:
  <<: *default
  n_timesteps: 30000

sb3_boost/LostSales-v0:
  <<: *default

sb3_boost/Regulator-v0:
  <<: *default
  n_timesteps: 100000

sb3_boost/Inventory-v0:
  <<: *default
  n_timesteps: 300000
