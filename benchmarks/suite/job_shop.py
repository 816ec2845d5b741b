"""Job-shop scheduling as a sequence of dispatching decisions."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LONGEST_OPERATION = 99


class JobShop(gym.Env):
    """
    One fixed instance, drawn as in Taillard's benchmarks: each job visits every machine once, in an order of its own.

    An action starts the next operation of a job. The legal jobs are those that can start earliest, so no machine waits
    while it has work. The reward is minus the growth of the makespan, and the return is minus the makespan.
    """

    def __init__(self, n_jobs=15, n_machines=15, instance=0):
        rng = np.random.default_rng(instance)
        self.n_machines = n_machines
        self.jobs = np.arange(n_jobs)
        # A last operation of no length stands for a finished job.
        self.machines = np.pad(rng.permuted(np.tile(np.arange(n_machines), (n_jobs, 1)), axis=1), ((0, 0), (0, 1)))
        self.durations = np.pad(rng.integers(1, LONGEST_OPERATION + 1, (n_jobs, n_machines)), ((0, 0), (0, 1)))
        self.work_left = self.durations[:, ::-1].cumsum(axis=1)[:, ::-1]
        self.observation_space = spaces.Box(0, np.inf, (n_jobs, 5))
        self.action_space = spaces.Discrete(n_jobs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.progress = np.zeros(len(self.jobs), int)
        self.job_free = np.zeros(len(self.jobs), int)
        self.machine_free = np.zeros(self.n_machines, int)
        return self._observe(), {}

    def step(self, action):
        assert self.legal[action]
        makespan = self.job_free.max()
        operation = action, self.progress[action]
        end = self.starts[action] + self.durations[operation]
        self.job_free[action] = end
        self.machine_free[self.machines[operation]] = end
        self.progress[action] += 1
        finished = bool(self.progress.min() == self.n_machines)
        return self._observe(), float(makespan - self.job_free.max()), finished, False, {}

    def action_masks(self):
        return self.legal

    def _observe(self):
        """Per job: whether it is legal, its next operation's length, its work left, its progress, and its wait to start."""
        operations = self.jobs, self.progress
        unfinished = self.progress < self.n_machines
        self.starts = np.maximum(self.job_free, self.machine_free[self.machines[operations]])
        now = self.starts[unfinished].min(initial=self.starts.max())
        self.legal = unfinished & (self.starts == now)
        wait = (self.starts - now) * unfinished
        columns = self.legal, self.durations[operations], self.work_left[operations], self.progress, wait
        return np.array(columns, np.float32).T
