"""Learn action values from single steps: Q-learning, after Watkins (1989), and Sarsa, after Rummery and Niranjan
(1994). One update serves an environment that Python steps and a transition table that is sampled here.
"""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data
from sprylearn._kernels.common.splitmix cimport draw_below, draw_fraction

cnp.import_array()

ctypedef struct AgentState:
    double* values
    int64_t* visits
    const uint8_t* allowed
    Py_ssize_t n_actions
    double discount  # negative if the next state is an opponent's
    double learning_rate
    double horizon  # if positive, the learning rate is horizon / (horizon + visits)
    bint on_policy
    double epsilon
    uint64_t seed
    Py_ssize_t state
    Py_ssize_t action


cdef inline double get_max_value(const AgentState* agent, Py_ssize_t state) noexcept nogil:
    cdef double best = -INFINITY
    cdef Py_ssize_t index
    for index in range(state * agent.n_actions, (state + 1) * agent.n_actions):
        best = max(best, agent.values[index] if agent.allowed[index] else -INFINITY)
    return best


cdef inline void select_action(AgentState* agent, Py_ssize_t state, double best) noexcept nogil:
    """Move to `state` and select an action epsilon-greedily among the allowed ones. Ties are broken uniformly."""
    cdef const double* values = agent.values + state * agent.n_actions
    cdef const uint8_t* allowed = agent.allowed + state * agent.n_actions
    cdef double threshold = -INFINITY if draw_fraction(&agent.seed) < agent.epsilon else best
    cdef Py_ssize_t action, drawn, chosen = 0, candidates = 0
    cdef bint is_candidate
    for action in range(agent.n_actions):
        is_candidate = allowed[action] & (not values[action] < threshold)
        candidates += is_candidate
        chosen += is_candidate * action
    if candidates != 1:
        drawn, candidates, chosen = draw_below(&agent.seed, candidates), 0, 0
        for action in range(agent.n_actions - 1):
            candidates += allowed[action] & (not values[action] < threshold)
            chosen += candidates <= drawn
    agent.state, agent.action = state, chosen


cdef inline void update_value(AgentState* agent, double reward, Py_ssize_t state, bint terminated) noexcept nogil:
    """Apply the temporal-difference update to the last action, and select the next. A terminal state has value 0."""
    cdef Py_ssize_t index = agent.state * agent.n_actions + agent.action
    cdef double next_value = 0
    cdef double learning_rate = (
        agent.horizon / (agent.horizon + agent.visits[index]) if agent.horizon else agent.learning_rate
    )
    if not terminated:
        next_value = get_max_value(agent, state)
        if agent.on_policy:
            select_action(agent, state, next_value)
            next_value = agent.values[state * agent.n_actions + agent.action]
    agent.values[index] += learning_rate * (reward + agent.discount * next_value - agent.values[index])
    agent.visits[index] += 1
    if not (terminated or agent.on_policy):
        select_action(agent, state, get_max_value(agent, state) if state == agent.state else next_value)


# One of two outcomes, after Walker, "An efficient method for generating discrete random variables" (1977).
ctypedef struct AliasEntry:
    double probability  # of the first outcome
    double[2] rewards
    int64_t[2] states  # negative for the end of an episode


cdef class AliasTable:
    """Walker's alias tables, which sample a group of outcomes in constant time. Each group's probabilities sum to 1."""

    cdef vector[AliasEntry] entries
    cdef vector[int64_t] offsets
    cdef int64_t max_state

    def __init__(
        self, const int64_t[::1] offsets, const double[::1] probabilities, const double[::1] rewards,
        const int64_t[::1] states
    ):
        cdef Py_ssize_t group, index, size, n_small, large_start, small, large
        cdef vector[int64_t] pending  # entries below probability 1 at the front, and the others at the back
        cdef Py_ssize_t outcome_count = probabilities.shape[0]
        if rewards.shape[0] != outcome_count or states.shape[0] != outcome_count:
            raise ValueError("probabilities, rewards and states must have the same length.")
        self.offsets.resize(offsets.shape[0])
        for group in range(offsets.shape[0]):
            if not (offsets[group - 1] if group else 0) <= offsets[group] <= outcome_count:
                raise ValueError(f"offsets must be non-decreasing offsets from 0 to {outcome_count}.")
            self.offsets[group] = offsets[group]
        self.max_state = -1
        for index in range(outcome_count):
            self.max_state = max(self.max_state, states[index])
        self.entries.resize(outcome_count + 1)  # the padding keeps a draw from an empty last group in bounds
        cdef AliasEntry* entries = self.entries.data()
        for group in range(offsets.shape[0] - 1):
            size = offsets[group + 1] - offsets[group]
            pending.resize(size)
            n_small, large_start = 0, size
            for index in range(offsets[group], offsets[group + 1]):
                entries[index].probability = probabilities[index] * size
                entries[index].rewards[0] = entries[index].rewards[1] = rewards[index]
                entries[index].states[0] = entries[index].states[1] = states[index]
                pending[n_small] = pending[large_start - 1] = index
                n_small += entries[index].probability < 1
                large_start -= entries[index].probability >= 1
            while n_small and large_start < size:
                small, large = pending[n_small - 1], pending[large_start]
                entries[small].rewards[1], entries[small].states[1] = rewards[large], states[large]
                entries[large].probability -= 1 - entries[small].probability
                pending[n_small - 1] = large
                n_small -= entries[large].probability >= 1
                large_start += entries[large].probability < 1


cdef inline int64_t draw_outcome(AliasTable table, Py_ssize_t group, uint64_t* seed, double* reward) noexcept nogil:
    cdef Py_ssize_t start = table.offsets[group], size = table.offsets[group + 1] - start
    cdef double position = draw_fraction(seed) * size if size > 1 else 0
    cdef const AliasEntry* entry = &table.entries[start + <Py_ssize_t>position]
    cdef bint second = position - <Py_ssize_t>position >= entry.probability
    reward[0] = entry.rewards[second]
    return entry.states[second]


cdef class Learner:
    """Writes to `values` and `visits`, and reads `allowed` again at each step. A state must allow some action."""

    cdef AgentState agent
    cdef tuple references
    cdef Py_ssize_t episode, state_count
    cdef double sign

    def __init__(
        self, double[:, ::1] values, int64_t[:, ::1] visits, const uint8_t[:, ::1] allowed, double discount,
        double learning_rate, double horizon, bint on_policy, uint64_t seed,
    ):
        self.state_count = values.shape[0]
        if not (
            0 < values.shape[0] == visits.shape[0] == allowed.shape[0]
            and 0 < values.shape[1] == visits.shape[1] == allowed.shape[1]
        ):
            raise ValueError("q_values_, visits_ and action_mask_ must have the same non-empty shape.")
        self.references = values, visits, allowed
        self.agent = AgentState(
            &values[0, 0], &visits[0, 0], &allowed[0, 0], values.shape[1], discount, learning_rate, horizon, on_policy,
            0, seed, 0, 0,
        )

    cdef int check_state(self, Py_ssize_t state) except -1:
        if not 0 <= state < self.state_count:
            raise ValueError(f"The state index {state} is out of range for {self.state_count} states.")
        return 0

    def begin_episode(self, Py_ssize_t state, double epsilon):
        """Return the first action of an episode."""
        self.check_state(state)
        self.agent.epsilon = epsilon
        select_action(&self.agent, state, get_max_value(&self.agent, state))
        return self.agent.action

    def step(self, double reward, Py_ssize_t state, bint terminated):
        """Learn from the outcome of the last action, and return the next."""
        self.check_state(state)
        update_value(&self.agent, reward, state, terminated)
        return self.agent.action

    def run_episodes(
        self, AliasTable outcomes not None, AliasTable first_states not None, const double[::1] epsilons,
        double[::1] returns, int64_t[::1] lengths, int64_t max_steps, double turn_sign, Py_ssize_t budget,
    ):
        """Continue the episodes for up to `budget` steps, and return how many are finished.

        `outcomes` has a group for each state and action. `returns` and `lengths` start as zeros. `turn_sign` is -1 if
        players alternate, and otherwise 1.
        """
        cdef AgentState agent = self.agent
        cdef Py_ssize_t state, episode = self.episode
        cdef double reward, sign = self.sign
        if (
            <Py_ssize_t>outcomes.offsets.size() != self.state_count * agent.n_actions + 1
            or first_states.offsets.size() != 2
            or max(outcomes.max_state, first_states.max_state) >= self.state_count
        ):
            raise ValueError(
                f"The transition table does not have {self.state_count} states of {agent.n_actions} actions."
            )
        if not returns.shape[0] == lengths.shape[0] == epsilons.shape[0]:
            raise ValueError("epsilons, returns and lengths must have the same length.")
        with nogil:
            while budget and episode < epsilons.shape[0]:
                if not lengths[episode]:
                    agent.epsilon, sign = epsilons[episode], 1
                    state = max(draw_outcome(first_states, 0, &agent.seed, &reward), 0)
                    select_action(&agent, state, get_max_value(&agent, state))
                state = draw_outcome(outcomes, agent.state * agent.n_actions + agent.action, &agent.seed, &reward)
                update_value(&agent, reward, state, state < 0)
                returns[episode] += sign * reward
                lengths[episode] += 1
                sign *= turn_sign
                budget -= 1
                if state < 0 or lengths[episode] == max_steps:
                    episode += 1
        self.agent, self.episode, self.sign = agent, episode, sign
        return episode


def select_best_action(cnp.ndarray q_values not None, cnp.ndarray action_mask not None, Py_ssize_t state):
    """Return the allowed action of greatest value in one state. Ties go to the lower index."""
    if cnp.PyArray_NDIM(q_values) != 2 or not cnp.PyArray_SAMESHAPE(q_values, action_mask):
        raise ValueError("q_values_ and action_mask_ must be matrices of the same shape.")
    if not 0 <= state < cnp.PyArray_DIM(q_values, 0):
        raise ValueError(f"The state index {state} is out of range for q_values_.")
    cdef Py_ssize_t action, best_action = 0, action_count = cnp.PyArray_DIM(q_values, 1)
    cdef const double* values = <const double*>array_data(q_values, cnp.NPY_FLOAT64, 0) + state * action_count
    cdef const uint8_t* allowed = <const uint8_t*>array_data(action_mask, cnp.NPY_BOOL, 0) + state * action_count
    cdef double best = -INFINITY
    for action in range(action_count):
        if allowed[action] and values[action] > best:
            best, best_action = values[action], action
    return best_action
