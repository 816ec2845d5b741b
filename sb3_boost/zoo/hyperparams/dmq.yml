# DMQ. The entries give budgets, wrappers and horizons; the algorithm otherwise keeps its defaults.

default: &default
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 200000

# Classic control

CartPole-v1: &control
  <<: *default
  n_timesteps: 100000

Acrobot-v1:
  <<: *control

MountainCar-v0:
  <<: *control

MountainCarContinuous-v0:
  <<: *control

Pendulum-v1:
  <<: *control

# Box2D

LunarLander-v3:
  <<: *default

# Toy text

FrozenLake-v1:
  <<: *default

Taxi-v4:
  <<: *default

CliffWalking-v1:
  <<: *default
  n_timesteps: 20000
  # It has no time limit, so an evaluation might never end.
  env_kwargs: {max_episode_steps: 200}

Blackjack-v1:
  <<: *default

# MiniGrid

MiniGrid-Empty-Random-5x5-v0: &minigrid
  <<: *default
  n_timesteps: 20000
  # Drops the mission, which is text.
  env_wrapper: minigrid.wrappers.ImgObsWrapper

MiniGrid-DoorKey-5x5-v0:
  <<: *minigrid
  n_timesteps: 100000

# Built in. A horizon is the length of an episode, so change it along with the env's size.

sb3_boost/DeepSea-v0:
  <<: *default
  n_timesteps: 10000
  horizon: 10

sb3_boost/CombinationLock-v0:
  <<: *default
  n_timesteps: 50000
  horizon: 8

sb3_boost/Inventory-v0:
  <<: *default
  n_timesteps: 100000
