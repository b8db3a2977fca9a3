"""Learning from rewards, with a table of values for each state and action."""

from sprylearn.reinforcement._agents import QLearning, Sarsa
from sprylearn.reinforcement._transition_table import TransitionTable
from sprylearn.reinforcement._value_iteration import Solution, value_iteration

__all__ = ["QLearning", "Sarsa", "Solution", "TransitionTable", "value_iteration"]
