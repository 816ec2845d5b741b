# BoostedPolicyIteration. The entries give budgets and wrappers; the algorithm keeps its defaults.

default: &default
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 200000

# Classic control

CartPole-v1:
  <<: *default
  n_timesteps: 30000

Acrobot-v1:
  <<: *default
  n_timesteps: 60000

MountainCar-v0:
  <<: *default
  n_timesteps: 150000

MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 100000

Pendulum-v1:
  <<: *default
  n_timesteps: 60000

# Box2D

LunarLander-v3:
  <<: *default
  n_timesteps: 500000

LunarLanderContinuous-v3:
  <<: *default
  n_timesteps: 500000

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

# Built in

sb3_boost/DeepSea-v0:
  <<: *default
  n_timesteps: 100000

sb3_boost/CombinationLock-v0:
  <<: *default
  n_timesteps: 100000

sb3_boost/Inventory-v0:
  <<: *default
  n_timesteps: 300000
