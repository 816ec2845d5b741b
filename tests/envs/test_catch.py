import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env

from sb3_boost.envs import Catch


def play(policy, seed):
    env = gym.make("sb3_boost/Catch-v0")
    board, _ = env.reset(seed=seed)
    column = board[0].argmax()
    rewards = []
    for _ in range(9):
        board, reward, terminated, _, _ = env.step(policy(column, board[-1].argmax()))
        rewards.append(reward)
    assert terminated and not any(rewards[:-1])
    return column, rewards[-1]


def test_following_the_ball_always_catches_it_and_standing_still_only_in_the_middle():
    assert {play(lambda ball, paddle: 1 + np.sign(ball - paddle), seed) for seed in range(30)} == {(c, 1) for c in range(5)}
    assert {play(lambda *_: 1, seed) for seed in range(30)} == {(0, -1), (1, -1), (2, 1), (3, -1), (4, -1)}


def test_it_passes_gymnasiums_checker():
    check_env(Catch(), skip_render_check=True)
