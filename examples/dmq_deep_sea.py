"""DeepSea of size 20: one policy in a million finds the treasure, and DMQ needs a few hundred episodes."""

import gymnasium as gym

from sb3_boost import DMQ

SIZE = 20

env = gym.make("sb3_boost/DeepSea-v0", size=SIZE)
model = DMQ(env, horizon=SIZE, seed=0).learn(400 * SIZE)
print(f"In 400 episodes, the oracle flagged {model.n_flags} of {model.n_oracle_calls} steps.")

# With a horizon the policy depends on the step, which travels in `state`.
obs, _ = env.reset()
state, total = None, 0.0
for step in range(SIZE):
    action, state = model.predict(obs, state, episode_start=step == 0, deterministic=True)
    obs, reward, *_ = env.step(action)
    total += reward
print(f"Return {total:.2f}, of a possible {env.unwrapped.optimal_value:.2f}")
