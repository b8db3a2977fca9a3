"""Decomposition solver for the dual problem that all kernel SVMs share:

    minimize  b'Kb / 2 - targets'b + epsilon |b|_1  subject to  lower <= b <= upper  and  sum(b) constant.

For classification b = y * alpha. The residuals, targets - Kb, are then -y * gradient in the notation of Fan, Chen and
Lin (2005). `run_iteration` is the outer loop, as in Wen et al., "ThunderSVM" (2018):

1. `find_kkt_bounds` computes m and M. The problem is solved if m - M is within the tolerance.
2. `select_working_set` selects the most violating variables, few enough for their kernel matrix to fit in cache.
3. `solve_subproblem`, in subproblem.pxd, runs SMO on the working set.
4. `apply_updates` updates the residuals with the kernel rows of the variables that changed.

Shrinking (Joachims, "Making large-scale SVM learning practical", 1999) is nested. Each level moves the inactive
variables behind the active ones, and takes a snapshot of the active coefficients. `unshrink` reconstructs the inactive
residuals from the net change since the snapshot. Convergence is always verified on all variables, in float64.

A `variable` indexes the arrays of `DualProblems`. A `position` indexes the solver's arrays, which shrinking permutes.
"""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport sort
from libcpp.atomic cimport atomic
from sprylearn._kernels.common.matrix_view cimport Rows
from sprylearn._kernels.common.parallel cimport Scratch, allocate, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.argument_checks cimport doubles, integers
from sprylearn._kernels.svm.subproblem cimport (
    EXCLUDED, MAX_WORKING_SET, Subproblem, get_low_offset, init_index_tags, get_up_offset, solve_subproblem,
)
from sprylearn._kernels.svm.gram cimport (
    LINEAR, PRECOMPUTED, STRIP_PADDING, PANEL_WIDTH, Points, is_packed, get_panel_size, convert_kernel, get_strip_size,
    estimate_value_cost,
)
from sprylearn._kernels.svm.kernel_cache cimport (
    SharedKernel, KernelMatrix, get_cached_row, allocate_row, clear_cache, fill_subproblem_matrix, shrink_cache,
    update_residuals,
)
from sprylearn._kernels.svm.working_set cimport KktBounds, select_most_violating, find_kkt_bounds

import numpy as np

cnp.import_array()

cdef enum:
    MAX_LEVELS = 96  # each keeps at most 2/3 of the variables, so no problem that fits in memory needs more
    CHEAP_KERNEL_CYCLES = 7  # a kernel value this cheap is recomputed as fast as it is read from main memory
    MAX_L3_ROW_LENGTH = 2048  # a square cache with rows of this length stays in L3
    CYCLES_PER_SLICE = 300_000_000  # between two checks for Ctrl-C
    MIN_SHRINKABLE_SIZE = 128  # a smaller active set is solved as one working set
    MAX_SUBPROBLEM_STEPS = 50_000  # bounds the time between two checks for Ctrl-C
    MAX_RECOMPUTATIONS = 3  # of all residuals, which bounds the work spent on rounding error

cdef extern from *:
    # A subproblem is solved a little beyond the tolerance, so that rounding does not force another iteration.
    const double TOLERANCE_MARGIN "0.9"
    # A working set that omits active variables is solved only until the KKT gap has fallen to this fraction.
    const double GAP_REDUCTION "0.2"
    # With an expensive kernel, a variable must violate by this fraction of the gap to be worth its kernel row.
    const double MIN_VIOLATION_FRACTION "0.4"

ctypedef struct DualResult:
    double intercept
    double gap
    double rounding_error  # expected in a residual
    double steps
    double indefinite

ctypedef struct DualProblems:
    Py_ssize_t count
    const int64_t* offsets
    const int64_t* ids
    const double* targets
    const double* lower
    const double* upper
    const double* tolerances
    const double* norm_bounds  # per point: |K(i, j)| <= norm_bounds[i] * norm_bounds[j]
    double* beta
    double* residual
    DualResult* results
    double epsilon
    int64_t max_steps
    bint shrinking
    atomic[int64_t]* next_problem

ctypedef struct Update:
    int64_t position  # or -1 if the kernel row is neither read from the cache nor stored in it
    int64_t variable  # its index in the arrays of `DualProblems`
    double delta

ctypedef struct Snapshot:
    int64_t variable
    double beta

ctypedef struct ShrinkingLevel:
    Py_ssize_t active_size  # before this level was entered
    Py_ssize_t snapshot_start
    double work  # total when this level was entered

ctypedef struct SmoSolver:
    Subproblem subproblem
    KernelMatrix gram
    const DualProblems* problems
    Py_ssize_t problem  # or -1
    Py_ssize_t size, active_size, depth, free_count
    int64_t* variables  # the variable at each position
    double* up_offset
    double* low_offset
    uint8_t* is_selected
    int64_t* order
    int64_t* buffer
    ShrinkingLevel levels[MAX_LEVELS]
    Snapshot* snapshots  # the active coefficients on entry to each level
    Py_ssize_t snapshot_count
    Update* pending  # not yet applied to the residuals from gram.start to gram.stop
    Py_ssize_t pending_count
    int64_t working_set[MAX_WORKING_SET]  # positions, with the most recently added first
    Py_ssize_t working_set_size
    int64_t steps
    int recomputation_count
    bint stopping
    double max_norm_bound
    double weighted_beta_sum, weighted_delta_sum  # sums of norm_bound * |beta| and of norm_bound * |delta|
    double work  # estimated cycles
    double repeated_work  # cycles per active variable spent on updates of coefficients that were already free


cdef inline bint is_worth_caching(const SharedKernel* shared, Py_ssize_t length, bint shrunk) noexcept nogil:
    """Return whether reading a cached row of this `length` is faster than recomputing it."""
    if shared.kernel.kind == LINEAR or shared.kernel.kind == PRECOMPUTED:
        return False
    return shared.cost > CHEAP_KERNEL_CYCLES or (shrunk and length <= MAX_L3_ROW_LENGTH)


cdef void recompute_residuals(SmoSolver* solver) noexcept nogil:
    """Reset the residuals to the targets, and queue an update for each nonzero coefficient."""
    cdef const DualProblems* problems = solver.problems
    cdef Py_ssize_t i, variable
    solver.gram.start, solver.gram.stop = 0, solver.size
    solver.weighted_beta_sum = solver.weighted_delta_sum = 0
    for i in range(solver.size):
        variable = solver.variables[i]
        solver.gram.residual[i] = problems.targets[variable]
        if problems.beta[variable] != 0:
            queue_update(solver, i, variable, problems.beta[variable])
            solver.weighted_beta_sum += fabs(problems.beta[variable]) * problems.norm_bounds[problems.ids[variable]]


cdef inline void queue_update(SmoSolver* solver, Py_ssize_t position, Py_ssize_t variable, double delta) noexcept nogil:
    """Record that `beta[variable]` changed by `delta`. `apply_updates` corrects the residuals later."""
    solver.pending[solver.pending_count] = Update(position, variable, delta)
    solver.pending_count += 1


cdef void start_problem(SmoSolver* solver, Py_ssize_t problem) noexcept nogil:
    cdef const DualProblems* problems = solver.problems
    cdef Py_ssize_t i, variable
    solver.problem = problem
    solver.size = solver.active_size = problems.offsets[problem + 1] - problems.offsets[problem]
    solver.depth = solver.free_count = solver.snapshot_count = solver.working_set_size = 0
    solver.steps = solver.recomputation_count = 0
    solver.work = solver.repeated_work = solver.max_norm_bound = 0
    solver.stopping = solver.subproblem.indefinite = False
    for i in range(solver.size):
        variable = solver.variables[i] = problems.offsets[problem] + i
        solver.gram.ids[i] = problems.ids[variable]
        solver.up_offset[i] = get_up_offset(problems.beta[variable], problems.upper[variable], problems.epsilon)
        solver.low_offset[i] = get_low_offset(problems.beta[variable], problems.lower[variable], problems.epsilon)
        solver.free_count += solver.up_offset[i] == solver.low_offset[i]
        solver.max_norm_bound = max(solver.max_norm_bound, problems.norm_bounds[problems.ids[variable]])
    clear_cache(&solver.gram.cache, solver.size, is_worth_caching(solver.gram.shared, solver.size, False))
    recompute_residuals(solver)


cdef void apply_updates(SmoSolver* solver) noexcept nogil:
    """Apply as many pending updates to the residuals as fit in one time slice."""
    cdef KernelMatrix* gram = &solver.gram
    cdef double row_cost = gram.shared.cost * (gram.stop - gram.start)
    cdef Py_ssize_t k, eviction_cursor = 0
    cdef Py_ssize_t max_count = round_up(<Py_ssize_t>min(CYCLES_PER_SLICE / row_cost + 1, <double>MAX_WORKING_SET), 16)
    cdef Py_ssize_t count = min(max_count, solver.pending_count)
    cdef int64_t positions[MAX_WORKING_SET]
    cdef Update update
    gram.uncached_count = gram.cached_count = 0
    for k in range(count):
        update = solver.pending[solver.pending_count - 1 - k]
        if update.position >= 0 and gram.cache.slots[update.position] >= 0:
            gram.cached_rows[gram.cached_count] = get_cached_row(&gram.cache, update.position)
            gram.cached_deltas[gram.cached_count] = update.delta
            gram.cached_count += 1
        else:
            positions[gram.uncached_count] = update.position
            gram.uncached_ids[gram.uncached_count] = solver.problems.ids[update.variable]
            gram.uncached_deltas[gram.uncached_count] = update.delta
            gram.uncached_count += 1
    for k in range(gram.uncached_count):
        gram.destination_rows[k] = NULL
        if positions[k] >= 0:
            gram.destination_rows[k] = allocate_row(
                &gram.cache, positions[k], solver.up_offset, solver.low_offset, &eviction_cursor
            )
    solver.pending_count -= count
    solver.work += update_residuals(gram)


cdef void permute_active(SmoSolver* solver, void* values) noexcept nogil:
    """Permute the active part of an array of 8-byte items by `solver.order`."""
    cdef Py_ssize_t i
    for i in range(solver.active_size):
        memcpy(solver.buffer + i, <char*>values + 8 * solver.order[i], 8)
    memcpy(values, solver.buffer, 8 * solver.active_size)


cdef void shrink(SmoSolver* solver, KktBounds kkt) noexcept nogil:
    """Deactivate the variables that are in no violating pair, if they are at least a third of the active set."""
    cdef const double* residual = solver.gram.residual
    cdef Py_ssize_t i, variable, active_count = 0, inactive_count = 0
    cdef bint violates_as_up, violates_as_low, is_active
    for i in range(solver.active_size):
        violates_as_up = residual[i] + solver.up_offset[i] >= kkt.min_low
        violates_as_low = residual[i] + solver.low_offset[i] <= kkt.max_up
        is_active = violates_as_up | violates_as_low  # the partition below is branch-free
        solver.order[active_count] = solver.buffer[inactive_count] = i
        active_count += is_active
        inactive_count += not is_active
    if 3 * active_count > 2 * solver.active_size:
        solver.repeated_work = 0
        return
    memcpy(solver.order + active_count, solver.buffer, 8 * inactive_count)
    permute_active(solver, solver.variables)
    permute_active(solver, solver.gram.ids)
    permute_active(solver, solver.gram.residual)
    permute_active(solver, solver.up_offset)
    permute_active(solver, solver.low_offset)
    shrink_cache(
        &solver.gram.cache, solver.order, active_count, solver.buffer,
        is_worth_caching(solver.gram.shared, active_count, True),
    )
    solver.levels[solver.depth] = ShrinkingLevel(solver.active_size, solver.snapshot_count, solver.work)
    for i in range(active_count):
        variable = solver.variables[i]
        solver.snapshots[solver.snapshot_count + i] = Snapshot(variable, solver.problems.beta[variable])
    solver.snapshot_count += active_count
    solver.depth += 1
    solver.active_size = active_count
    solver.working_set_size = 0  # its positions are no longer valid
    solver.repeated_work = 0


cdef void unshrink(SmoSolver* solver) noexcept nogil:
    """Reactivate the variables that the last level deactivated, and queue the updates that their residuals missed."""
    solver.depth -= 1
    cdef ShrinkingLevel level = solver.levels[solver.depth]
    cdef Py_ssize_t k
    cdef Snapshot snapshot
    for k in range(level.snapshot_start, solver.snapshot_count):
        snapshot = solver.snapshots[k]
        if solver.problems.beta[snapshot.variable] != snapshot.beta:
            queue_update(solver, -1, snapshot.variable, solver.problems.beta[snapshot.variable] - snapshot.beta)
    solver.gram.start, solver.gram.stop = solver.active_size, level.active_size
    solver.active_size = level.active_size
    solver.snapshot_count = level.snapshot_start
    solver.repeated_work = INFINITY  # allows the next iteration to shrink again at once
    clear_cache(
        &solver.gram.cache, solver.active_size,
        is_worth_caching(solver.gram.shared, solver.active_size, solver.depth > 0),
    )


cdef bint should_unshrink(const SmoSolver* solver) noexcept nogil:
    """Return whether this level has cost ten times as much as reconstructing its inactive residuals would."""
    cdef const ShrinkingLevel* level = &solver.levels[solver.depth - 1]
    cdef double unshrink_cost = solver.gram.shared.cost * (solver.free_count + 64.0) * level.active_size
    return solver.work - level.work > 10 * unshrink_cost


cdef inline Py_ssize_t get_working_set_size(const SmoSolver* solver) noexcept nogil:
    """Return a size whose kernel matrix is cheap relative to a residual update, but which holds the free variables."""
    cdef Py_ssize_t max_size = (
        MAX_WORKING_SET if solver.gram.shared.cost < 8 * CHEAP_KERNEL_CYCLES else MAX_WORKING_SET // 2
    )
    cdef Py_ssize_t size_for_active = min(round_up(<Py_ssize_t>(4 * sqrt(solver.active_size)) + 1, 16), 384)
    cdef Py_ssize_t size_for_free = min(2 * solver.free_count, max_size)
    return max(size_for_active, size_for_free)


cdef void select_working_set(SmoSolver* solver, KktBounds kkt) noexcept nogil:
    """Select the most violating variables of I_up and I_low. Retaining some free variables prevents zigzagging."""
    cdef int64_t retained[MAX_WORKING_SET]
    cdef const double* residual = solver.gram.residual
    cdef double up_threshold = EXCLUDED / 2, low_threshold = EXCLUDED / 2
    cdef double min_violation = MIN_VIOLATION_FRACTION * (kkt.max_up - kkt.min_low)
    cdef Py_ssize_t k, i, count, retained_count = 0, size = get_working_set_size(solver)
    if solver.active_size <= min(max(size + size // 2, <Py_ssize_t>MIN_SHRINKABLE_SIZE), <Py_ssize_t>MAX_WORKING_SET):
        for i in range(solver.active_size):
            solver.working_set[i] = i
        solver.working_set_size = solver.active_size
        return
    for k in range(solver.working_set_size):
        i = solver.working_set[k]
        if solver.up_offset[i] == solver.low_offset[i] and 3 * retained_count < size:
            retained[retained_count], solver.is_selected[i] = i, True
            retained_count += 1
    size -= retained_count
    if solver.gram.shared.cost > CHEAP_KERNEL_CYCLES:
        up_threshold, low_threshold = -kkt.min_low - min_violation, kkt.max_up - min_violation
    count = select_most_violating(
        residual, solver.up_offset, -1, solver.active_size, solver.is_selected, size // 2, up_threshold,
        solver.working_set,
    )
    count += select_most_violating(
        residual, solver.low_offset, 1, solver.active_size, solver.is_selected, size - count, low_threshold,
        &solver.working_set[count],
    )
    sort(&solver.working_set[0], &solver.working_set[0] + count)
    memcpy(&solver.working_set[count], retained, 8 * retained_count)
    solver.working_set_size = count + retained_count
    for k in range(solver.working_set_size):
        solver.is_selected[solver.working_set[k]] = False


cdef void load_subproblem(SmoSolver* solver, int64_t* positions) noexcept nogil:
    """Build the subproblem of the working set, and write its `positions`, with the uncached ones first."""
    cdef const DualProblems* problems = solver.problems
    cdef Subproblem* subproblem = &solver.subproblem
    cdef Py_ssize_t k, i, variable, uncached_count = 0, cached_start = solver.working_set_size
    subproblem.size, subproblem.stride = solver.working_set_size, round_up(solver.working_set_size, PANEL_WIDTH)
    for k in range(subproblem.size):
        i = solver.working_set[k]
        if solver.gram.cache.slots[i] < 0:
            positions[uncached_count] = i
            uncached_count += 1
        else:
            cached_start -= 1
            positions[cached_start] = i
    for k in range(subproblem.size):
        i = positions[k]
        variable = solver.variables[i]
        subproblem.residual[k] = solver.gram.residual[i]
        subproblem.up_offset[k] = solver.up_offset[i]
        subproblem.low_offset[k] = solver.low_offset[i]
        subproblem.beta[k] = problems.beta[variable]
        subproblem.lower[k] = problems.lower[variable]
        subproblem.upper[k] = problems.upper[variable]
    for k in range(subproblem.size, subproblem.stride):
        subproblem.residual[k] = 0
        subproblem.up_offset[k] = -EXCLUDED
        subproblem.low_offset[k] = EXCLUDED
        subproblem.diagonal[k] = 0
    solver.work += fill_subproblem_matrix(&solver.gram, subproblem, positions, uncached_count)


cdef void optimize_working_set(SmoSolver* solver, KktBounds kkt, double tolerance) noexcept nogil:
    """Select a working set, solve its subproblem, and queue the residual updates."""
    cdef const DualProblems* problems = solver.problems
    cdef Subproblem* subproblem = &solver.subproblem
    cdef int64_t positions[MAX_WORKING_SET]
    cdef Py_ssize_t k, i, variable
    cdef double delta, norm_bound
    select_working_set(solver, kkt)
    load_subproblem(solver, positions)
    cdef bint covers_active_set = subproblem.size == solver.active_size
    tolerance = max(
        TOLERANCE_MARGIN * tolerance, 0 if covers_active_set else GAP_REDUCTION * (kkt.max_up - kkt.min_low)
    )
    cdef int64_t steps = min(problems.max_steps - solver.steps, <int64_t>MAX_SUBPROBLEM_STEPS)
    steps = solve_subproblem(subproblem, tolerance, kkt.min_low, steps, covers_active_set)
    solver.steps += steps
    solver.work += steps * (2 * subproblem.stride + 100) + 4 * solver.active_size
    solver.repeated_work += 4
    solver.gram.start, solver.gram.stop = 0, solver.active_size
    for k in range(subproblem.size):
        i = positions[k]
        variable = solver.variables[i]
        delta = subproblem.beta[k] - problems.beta[variable]
        if delta != 0:
            queue_update(solver, i, variable, delta)
            norm_bound = problems.norm_bounds[problems.ids[variable]]
            solver.weighted_delta_sum += norm_bound * fabs(delta)
            solver.weighted_beta_sum += norm_bound * (fabs(subproblem.beta[k]) - fabs(problems.beta[variable]))
            if solver.up_offset[i] == solver.low_offset[i]:
                solver.free_count -= 1
                solver.repeated_work += solver.gram.shared.cost if solver.gram.cache.slots[i] < 0 else 1
            problems.beta[variable] = subproblem.beta[k]
            solver.up_offset[i] = subproblem.up_offset[k]
            solver.low_offset[i] = subproblem.low_offset[k]
            solver.free_count += solver.up_offset[i] == solver.low_offset[i]
    solver.stopping = solver.pending_count == 0 or solver.steps >= problems.max_steps


cdef void finish_problem(SmoSolver* solver, KktBounds kkt, double rounding_error) noexcept nogil:
    """Store the residuals and the result. The intercept is the mean over the free variables, or else (m + M) / 2."""
    cdef Py_ssize_t i
    cdef double deviation_sum = 0, intercept = 0
    cdef bint has_up = kkt.max_up > -EXCLUDED / 2, has_low = kkt.min_low < EXCLUDED / 2
    if has_up or has_low:
        intercept = kkt.max_up if not has_low else kkt.min_low
    for i in range(solver.size):
        solver.problems.residual[solver.variables[i]] = solver.gram.residual[i]
        if solver.up_offset[i] == solver.low_offset[i]:
            deviation_sum += solver.gram.residual[i] + solver.up_offset[i] - intercept
    if solver.free_count:
        intercept += deviation_sum / solver.free_count
    elif has_up and has_low:
        intercept = (kkt.max_up + kkt.min_low) / 2
    solver.problems.results[solver.problem] = DualResult(
        intercept, max(kkt.max_up - kkt.min_low, 0), rounding_error, solver.steps, solver.subproblem.indefinite
    )
    solver.problem = -1


cdef inline bint should_shrink(const SmoSolver* solver) noexcept nogil:
    """Unshrinking costs a kernel row per free variable, so wait until not shrinking has cost about as much."""
    if not solver.problems.shrinking or solver.active_size <= MIN_SHRINKABLE_SIZE:
        return False
    return 2 * solver.repeated_work > solver.gram.shared.cost * solver.free_count


cdef inline bint should_recompute_residuals(
    const SmoSolver* solver, double error_per_unit_beta, double tolerance
) noexcept nogil:
    """Return whether the accumulated rounding error exceeds 0.1% of `tolerance`, and recomputing would reduce it."""
    cdef bint has_drifted = 1000 * error_per_unit_beta * solver.weighted_delta_sum > tolerance
    cdef bint is_reducible = solver.weighted_delta_sum > solver.weighted_beta_sum / 2
    return has_drifted and is_reducible and solver.recomputation_count < MAX_RECOMPUTATIONS


cdef void run_iteration(SmoSolver* solver) noexcept nogil:
    """Run one outer iteration. The residuals of the active variables must be up to date."""
    cdef KktBounds kkt = find_kkt_bounds(solver.gram.residual, solver.up_offset, solver.low_offset, solver.active_size)
    cdef double gap = kkt.max_up - kkt.min_low
    # A residual sums terms of at most max_norm_bound * norm_bound * |beta|. No smaller gap than their error is
    # attainable.
    cdef double error_per_unit_beta = DBL_EPSILON * solver.max_norm_bound
    cdef double rounding_error = error_per_unit_beta * solver.weighted_beta_sum
    cdef double tolerance = max(solver.problems.tolerances[solver.problem], rounding_error)
    cdef bint converged = not gap > tolerance + 4 * DBL_EPSILON * fabs(kkt.max_up)  # a NaN gap also terminates
    cdef bint is_done = converged or solver.stopping
    if solver.depth and (is_done or should_unshrink(solver)):
        unshrink(solver)
    elif not is_done:
        if should_shrink(solver):
            shrink(solver, kkt)
        optimize_working_set(solver, kkt, tolerance)
    elif should_recompute_residuals(solver, error_per_unit_beta, tolerance):
        solver.recomputation_count += 1
        recompute_residuals(solver)
    else:
        finish_problem(solver, kkt, rounding_error)


cdef void advance_solver(void* solvers, Py_ssize_t task, int thread) noexcept nogil:
    """Run one solver for a time slice. It takes the next problem of the batch whenever it finishes one."""
    cdef SmoSolver* solver = <SmoSolver*>part(<Scratch*>solvers, task, 0)
    cdef double previous_work, budget = <double>CYCLES_PER_SLICE * solver.gram.threads
    cdef int64_t problem
    while budget > 0:
        if solver.problem < 0:
            problem = solver.problems.next_problem.fetch_add(1)
            if problem >= solver.problems.count:
                return
            start_problem(solver, problem)
        previous_work = solver.work
        if solver.pending_count:
            apply_updates(solver)
        else:
            run_iteration(solver)
        budget -= solver.work - previous_work + solver.active_size + 100


@cython.final
cdef class SmoBatch:
    """Dual problems over the same points. Problem p has the variables from `offsets[p]` to `offsets[p + 1]`.

    `beta` holds a feasible starting point, and receives the solution. Each row of `results` receives the intercept,
    the KKT gap, the rounding error of a residual, the step count, and whether any step met negative curvature.
    `cache_bytes` bounds all caches together. Results do not depend on `threads`.
    """

    cdef SharedKernel shared
    cdef DualProblems problems
    cdef Scratch solvers
    cdef int solver_count
    cdef atomic[int64_t] next_problem
    cdef list owned_arrays
    cdef readonly object residual, results

    def __cinit__(
        self, kernel, Rows points not None, squared_norms, norm_bounds, offsets, ids, targets, lower, upper, beta,
        tolerances,
        double epsilon, int64_t max_steps, bint shrinking, double cache_bytes, int threads,
    ):
        cdef Py_ssize_t count = len(offsets) - 1, size = offsets[count]
        self.residual, self.results = np.empty(size), np.empty((count, 5))
        self.owned_arrays = [points, squared_norms, norm_bounds, offsets, ids, targets, lower, upper, beta, tolerances]
        self.next_problem.store(0)
        self.problems = DualProblems(
            count, integers(offsets, count + 1), integers(ids, size),
            doubles(targets, size), doubles(lower, size), doubles(upper, size), doubles(tolerances, count),
            doubles(norm_bounds, points.view.n), doubles(beta, size), doubles(self.residual, size),
            <DualResult*>doubles(self.results, 5 * count), epsilon, max_steps, shrinking, &self.next_problem,
        )
        self.shared.kernel = convert_kernel(kernel)
        self.shared.points = Points(&points.view, doubles(squared_norms, points.view.n))
        self.init_shared_kernel(threads)

        cdef double max_size = np.diff(offsets).max(), cache_size = 0
        if is_worth_caching(&self.shared, <Py_ssize_t>max_size, False):
            cache_size = min(max_size * max_size, cache_bytes / 8)
        elif is_worth_caching(&self.shared, 0, True):
            cache_size = min(min(max_size * 2 / 3, <double>MAX_L3_ROW_LENGTH) ** 2, cache_bytes / 8)
        # One solver per thread scales best, if there are enough problems and each solver can have a full cache.
        cdef bint solver_per_thread = count >= (threads if max_size < 2000 else 4 * threads)
        self.solver_count = threads if solver_per_thread and 8 * cache_size * threads <= cache_bytes else 1
        self.init_solvers(<Py_ssize_t>max_size, <Py_ssize_t>cache_size, threads // self.solver_count)

    def __dealloc__(self):
        free(self.shared.scratch.memory)
        free(self.solvers.memory)

    cdef void* retain_array(self, array) except NULL:
        self.owned_arrays.append(array)
        return cnp.PyArray_DATA(array)

    cdef int init_shared_kernel(self, int threads) except -1:
        cdef SharedKernel* shared = &self.shared
        cdef Py_ssize_t size = get_panel_size(&shared.kernel, shared.points.rows)
        shared.cost = estimate_value_cost(&shared.kernel, shared.points.rows)
        shared.strip = get_strip_size(&shared.kernel, shared.points.rows)
        shared.values = reserve(&shared.scratch, 8 * (MAX_WORKING_SET * PANEL_WIDTH + STRIP_PADDING))
        shared.sums = reserve(&shared.scratch, 8 * shared.strip * PANEL_WIDTH)
        if is_packed(&shared.kernel, shared.points.rows):
            shared.panel_size = size
        elif shared.points.rows.starts != NULL:
            shared.sparse_panel = reserve(&shared.scratch, 8 * size)
            shared.column_slots = <int32_t*>self.retain_array(np.zeros(threads * shared.points.rows.d, np.int32))
        return allocate(&shared.scratch, threads)

    cdef int init_solvers(self, Py_ssize_t max_size, Py_ssize_t cache_size, int threads_per_solver) except -1:
        cdef Py_ssize_t k, padded = round_up(max_size + PANEL_WIDTH, 16)
        cdef Py_ssize_t max_working_set = min(padded, <Py_ssize_t>MAX_WORKING_SET)
        cdef Py_ssize_t d = self.shared.points.rows.d
        reserve(&self.solvers, sizeof(SmoSolver))
        cdef Py_ssize_t vectors = reserve(&self.solvers, 8 * 10 * padded)
        cdef Py_ssize_t updates = reserve(&self.solvers, sizeof(Update) * 3 * padded)
        cdef Py_ssize_t matrices = reserve(&self.solvers, 8 * 2 * max_working_set * max_working_set)
        cdef Py_ssize_t packed = reserve(&self.solvers, 8 * self.shared.panel_size * (max_working_set // PANEL_WIDTH))
        allocate(&self.solvers, self.solver_count)

        cdef SmoSolver* solver
        cdef int64_t* vector
        for k in range(self.solver_count):
            solver = <SmoSolver*>part(&self.solvers, k, 0)
            memset(solver, 0, updates)
            vector = <int64_t*>part(&self.solvers, k, vectors)
            solver.variables, solver.order, solver.buffer = vector, vector + padded, vector + 2 * padded
            solver.gram.ids, solver.gram.cache.slot_positions = vector + 3 * padded, vector + 4 * padded
            solver.up_offset, solver.low_offset = <double*>(vector + 5 * padded), <double*>(vector + 6 * padded)
            solver.gram.residual = <double*>(vector + 7 * padded)
            solver.gram.cache.slots = <int32_t*>(vector + 8 * padded)
            solver.is_selected = <uint8_t*>(vector + 9 * padded)
            solver.pending = <Update*>part(&self.solvers, k, updates)
            # A level keeps at most 2/3, so 2 * padded entries suffice.
            solver.snapshots = <Snapshot*>(solver.pending + padded)
            solver.subproblem.matrix = <double*>part(&self.solvers, k, matrices)
            solver.subproblem.factor = solver.subproblem.matrix + max_working_set * max_working_set
            solver.subproblem.epsilon = self.problems.epsilon
            init_index_tags(&solver.subproblem)
            solver.problems, solver.problem = &self.problems, -1
            solver.gram.shared, solver.gram.packed = &self.shared, <double*>part(&self.solvers, k, packed)
            solver.gram.threads, solver.gram.first_thread = threads_per_solver, k
            solver.gram.cache.memory = <double*>self.retain_array(np.empty(cache_size))
            solver.gram.cache.size = cache_size
            if self.shared.kernel.kind == LINEAR:
                solver.gram.weight_delta = <double*>self.retain_array(np.zeros(d))
        return 0

    def advance(self):
        """Run for a fraction of a second, and return the number of finished problems."""
        cdef Py_ssize_t k, unfinished = 0
        with nogil:
            run_tasks(advance_solver, &self.solvers, self.solver_count, self.solver_count)
        for k in range(self.solver_count):
            unfinished += (<SmoSolver*>part(&self.solvers, k, 0)).problem >= 0
        return min(self.next_problem.load(), self.problems.count) - unfinished
