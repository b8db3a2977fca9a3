import numpy as np

class AliasTable:
    def __init__(
        self, offsets: np.ndarray, probabilities: np.ndarray, rewards: np.ndarray, states: np.ndarray
    ) -> None: ...

class Learner:
    def __init__(
        self,
        values: np.ndarray,
        visits: np.ndarray,
        allowed: np.ndarray,
        discount: float,
        learning_rate: float,
        horizon: float,
        on_policy: bool,
        seed: int,
    ) -> None: ...
    def begin_episode(self, state: int, epsilon: float) -> int: ...
    def step(self, reward: float, state: int, terminated: bool) -> int: ...
    def run_episodes(
        self,
        outcomes: AliasTable,
        first_states: AliasTable,
        epsilons: np.ndarray,
        returns: np.ndarray,
        lengths: np.ndarray,
        max_steps: int,
        turn_sign: float,
        budget: int,
    ) -> int: ...

def select_best_action(q_values: np.ndarray, action_mask: np.ndarray, state: int) -> int: ...
