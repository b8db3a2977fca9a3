"""Evaluate sums of coefficient * K(point, x) + intercept, for several outputs that share their points.

Each point's kernel value is computed once, and is used for all its outputs while it is in L1. One-vs-one
votes (Knerr, Personnaz and Dreyfus, "Single-layer learning revisited", 1990) are counted in the same pass.
"""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset
from sprylearn._kernels.common.linalg cimport add_multiple, dot
from sprylearn._kernels.common.arrays cimport array_data, new_matrix, new_vector
from sprylearn._kernels.common.matrix_view cimport Rows, RowsView
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, run_tasks
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, load, multiply_add, splat, store
from sprylearn._kernels.common.argument_checks cimport doubles, integers
from sprylearn._kernels.svm.gram cimport (
    DIRECT_RBF, LINEAR, STRIP_PADDING, PANEL_WIDTH, Kernel, Panel, Points, clear_sparse_panel, is_packed, load_panel,
    pack_sparse_panel, get_panel_size,
    compute_panel_values, compute_point_values, convert_kernel, get_strip_size, estimate_value_cost,
)
from sprylearn._kernels.common.row_operations cimport row_dot, shifted_row, sparse_square

import numpy as np

cnp.import_array()

cdef enum OutputKind:
    DECISION_VALUES
    CLASS_INDEX  # the class with most votes
    OVR_SCORES  # each class's votes, with ties broken by its summed margins

cdef enum:
    TERMS_PER_GROUP = 4  # a run's terms come in groups of this many
    MAX_PANELS = 8  # that share one pass over the points
    ROWS_PER_TASK = 256  # rows that a task of `center_rows` takes

# The terms of one output within one strip are a run.
ctypedef struct Terms:
    const int64_t* first_runs  # of each strip
    const int64_t* outputs  # of each run
    const int64_t* offsets  # of each run
    const int32_t* point_indices  # of each term's point within its strip
    const double* coefficients

ctypedef struct ExpansionModel:
    Kernel kernel
    Points points
    const int64_t* ids
    const double* origin
    const double* intercepts
    Py_ssize_t count, strip, outputs, class_count
    Terms terms

ctypedef struct EvaluationJob:
    const ExpansionModel* model
    const RowsView* X
    OutputKind output_kind
    void* out
    bint overflowed
    Py_ssize_t task_rows, panel_size
    int32_t* column_slots
    Scratch scratch
    Py_ssize_t buffer, values, sums, packed, vote_buffer


cdef void write_output_row(
    EvaluationJob* job, int thread, Py_ssize_t i, const double* sums, Py_ssize_t stride
) noexcept nogil:
    cdef const ExpansionModel* model = job.model
    cdef Py_ssize_t a, b, pair = 0, k = model.class_count, winner = 0
    cdef double* row = <double*>part(&job.scratch, thread, job.vote_buffer)
    cdef double* margins = row + model.outputs
    cdef int64_t* votes = <int64_t*>(margins + k)
    cdef int64_t wins
    cdef bint finite = True
    if job.output_kind == DECISION_VALUES:
        row = <double*>job.out + i * model.outputs
    for a in range(model.outputs):
        row[a] = sums[a * stride] + model.intercepts[a]
        finite &= fabs(row[a]) <= DBL_MAX
    if not finite:
        job.overflowed = True
    if job.output_kind == DECISION_VALUES:
        return
    if k == 2:  # the one sum is positive for the second class
        (<int64_t*>job.out)[i] = row[0] > 0
        return
    memset(margins, 0, 16 * k)
    for a in range(k):
        wins = 0
        for b in range(k - a - 1):
            wins += row[pair + b] >= 0
            votes[a + 1 + b] += row[pair + b] < 0
        votes[a] += wins
        if job.output_kind == OVR_SCORES:
            for b in range(k - a - 1):
                margins[a] += row[pair + b]
                margins[a + 1 + b] -= row[pair + b]
            (<double*>job.out)[i * k + a] = votes[a] + margins[a] / (3 * (fabs(margins[a]) + 1))
        pair += k - a - 1
        winner = a if votes[a] > votes[winner] else winner
    if job.output_kind == CLASS_INDEX:
        (<int64_t*>job.out)[i] = winner


cdef void add_panel_terms(const Terms* terms, Py_ssize_t strip, const double* values, double* sums) noexcept nogil:
    cdef Doubles totals[2 * TERMS_PER_GROUP]
    cdef const double* row
    cdef double* out
    cdef Py_ssize_t run, offset, g, v
    for run in range(terms.first_runs[strip], terms.first_runs[strip + 1]):
        for g in range(2 * TERMS_PER_GROUP):
            totals[g] = splat(0.0)
        for offset from terms.offsets[run] <= offset < terms.offsets[run + 1] by TERMS_PER_GROUP:
            for g in range(TERMS_PER_GROUP):
                row = values + <Py_ssize_t>terms.point_indices[offset + g] * PANEL_WIDTH
                for v in range(2):
                    totals[2 * g + v] = multiply_add(
                        splat(terms.coefficients[offset + g]), load(row + v * DOUBLE_LANES), totals[2 * g + v]
                    )
        for v in range(2):
            out = sums + terms.outputs[run] * PANEL_WIDTH + v * DOUBLE_LANES
            store(out, load(out) + ((totals[v] + totals[2 + v]) + (totals[4 + v] + totals[6 + v])))


cdef void evaluate_panels(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef EvaluationJob* job = <EvaluationJob*>context
    cdef const ExpansionModel* model = job.model
    cdef Panel panels[MAX_PANELS]
    cdef int64_t ids[MAX_PANELS * PANEL_WIDTH]
    cdef Py_ssize_t first_row = task * job.task_rows, count = min(job.task_rows, job.X.n - first_row), p, r, strip
    cdef Py_ssize_t start
    cdef Py_ssize_t panel_count = ceil_divide(count, PANEL_WIDTH), sums_size = model.outputs * PANEL_WIDTH
    cdef double* values = <double*>part(&job.scratch, thread, job.values)
    cdef double* sums = <double*>part(&job.scratch, thread, job.sums)
    for r in range(count):
        ids[r] = first_row + r
    for p in range(panel_count):
        panels[p].values = <double*>part(&job.scratch, thread, job.packed) + p * job.panel_size
        panels[p].column_slots = job.column_slots + thread * job.X.d * (job.column_slots != NULL)
        load_panel(
            &model.kernel, &panels[p], job.X, &ids[p * PANEL_WIDTH], count - p * PANEL_WIDTH, model.origin,
            <double*>part(&job.scratch, thread, job.buffer),
        )
    memset(sums, 0, 8 * panel_count * sums_size)
    pack_sparse_panel(&panels[0])  # a task of wide sparse rows has only one
    for strip in range(ceil_divide(model.count, model.strip)):
        start = strip * model.strip
        for p in range(panel_count):
            compute_panel_values(
                &model.kernel, &model.points, model.ids + start, min(model.strip, model.count - start),
                &panels[p], values,
            )
            add_panel_terms(&model.terms, strip, values, sums + p * sums_size)
    clear_sparse_panel(&panels[0])
    for r in range(count):
        write_output_row(job, thread, first_row + r, sums + r // PANEL_WIDTH * sums_size + r % PANEL_WIDTH, PANEL_WIDTH)


cdef void evaluate_rows(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Evaluate row by row, where packing does not pay off: few rows, few points, or sparse rows with dense points."""
    cdef EvaluationJob* job = <EvaluationJob*>context
    cdef const ExpansionModel* model = job.model
    cdef const Terms* terms = &model.terms
    cdef double* values = <double*>part(&job.scratch, thread, job.values)
    cdef double* sums = <double*>part(&job.scratch, thread, job.sums)
    cdef double totals[TERMS_PER_GROUP]
    cdef const double* x = NULL
    cdef const double* dense_points = <const double*>model.points.rows.values
    cdef Py_ssize_t i, strip, start, count, run, offset, g
    for i in range(task * job.task_rows, min((task + 1) * job.task_rows, job.X.n)):
        if job.X.starts == NULL:
            x = shifted_row(job.X, i, model.origin, <double*>part(&job.scratch, thread, job.buffer))
        memset(sums, 0, 8 * model.outputs)
        for strip in range(ceil_divide(model.count, model.strip)):
            start = strip * model.strip
            count = min(model.strip, model.count - start)
            if job.X.starts == NULL:
                compute_point_values(&model.kernel, &model.points, start, count, x, values)
            else:
                for offset in range(count):
                    values[offset] = row_dot(job.X, i, dense_points + (start + offset) * job.X.d, NULL)
            for run in range(terms.first_runs[strip], terms.first_runs[strip + 1]):
                totals[0] = totals[1] = totals[2] = totals[3] = 0
                for offset from terms.offsets[run] <= offset < terms.offsets[run + 1] by TERMS_PER_GROUP:
                    for g in range(TERMS_PER_GROUP):
                        totals[g] += terms.coefficients[offset + g] * values[terms.point_indices[offset + g]]
                sums[terms.outputs[run]] += (totals[0] + totals[1]) + (totals[2] + totals[3])
        write_output_row(job, thread, i, sums, 1)


@cython.final
cdef class Expansion:
    """A kernel expansion over the points `ids`, which are column indices if the kernel is precomputed.

    `coefficients` is a matrix in coordinate format: output indices, indices into `ids`, and values. For a computed
    kernel, `origin` has been subtracted from `points`, and `ids` are row indices. If `class_count` is positive, the
    outputs are those of all pairs of classes.
    """

    cdef ExpansionModel model
    cdef tuple owned_arrays
    cdef readonly double row_cost

    def __cinit__(
        self, kernel, Rows points not None, squared_norms, origin, ids, coefficients, intercepts, Py_ssize_t class_count
    ):
        cdef ExpansionModel* model = &self.model
        # Private copies, so that an in-place edit of a fitted attribute cannot undo the validation.
        ids, intercepts = np.array(ids, np.int64), np.array(intercepts, float)
        if ids.ndim != 1 or intercepts.ndim != 1 or len(intercepts) == 0:
            raise ValueError("support_ must be a vector, and intercept_ a non-empty vector.")
        if class_count < 0 or (class_count > 0 and len(intercepts) != class_count * (class_count - 1) // 2):
            raise ValueError(
                f"intercept_ has {len(intercepts)} values; expected one per pair of {class_count} classes."
            )
        point_count = points.view.d if kernel.is_precomputed else points.view.n
        is_in_range = len(ids) == 0 or 0 <= ids.min() <= ids.max() < point_count
        if not is_in_range or not (kernel.is_precomputed or len(ids) == point_count):
            raise ValueError(f"support_ must index the {point_count} points of the kernel.")
        model.kernel = convert_kernel(kernel)
        model.count, model.outputs, model.class_count = len(ids), len(intercepts), class_count
        model.strip = get_strip_size(&model.kernel, &points.view)
        model.points = Points(&points.view, doubles(squared_norms, points.view.n))
        model.ids = integers(ids, model.count)
        model.origin = doubles(origin, points.view.d)
        model.intercepts = doubles(intercepts, class_count * (class_count - 1) // 2)
        terms = arrange_terms(coefficients, model.outputs, model.count, model.strip)
        model.terms = Terms(
            integers(terms[0], 1),
            integers(terms[1], 0),
            integers(terms[2], 1),
            <const int32_t*>array_data(terms[3], cnp.NPY_INT32, 0),
            doubles(terms[4], 0),
        )
        self.owned_arrays = points, squared_norms, origin, ids, intercepts, terms
        self.row_cost = (model.count + 8) * estimate_value_cost(&model.kernel, &points.view) + 4 * model.outputs
        self.row_cost += len(coefficients[0]) / 4.0

    def evaluate(self, Rows X not None, int output_kind, int threads):
        """Return the decision values (`output_kind` 0), class index (1) or one-vs-rest scores (2) of each row."""
        cdef const ExpansionModel* model = &self.model
        cdef Py_ssize_t n = X.view.n, d = X.view.d
        if d != model.points.rows.d or (
            X.view.starts == NULL and model.points.rows.starts != NULL and model.kernel.kind == DIRECT_RBF
        ):
            raise ValueError("The columns or the format of X do not match support_vectors_.")
        cdef bint is_mixed_format = X.view.starts != NULL and model.points.rows.starts == NULL
        if is_mixed_format and model.kernel.kind != LINEAR:
            raise TypeError("Sparse X requires sparse support vectors or the linear kernel.")
        if output_kind != DECISION_VALUES and model.class_count < (2 if output_kind == CLASS_INDEX else 3):
            raise ValueError(f"classes_ has {model.class_count} entries, too few for this output.")
        cdef cnp.ndarray out = new_vector(n, cnp.NPY_INT64) if output_kind == CLASS_INDEX else new_matrix(
            n, model.outputs if output_kind == DECISION_VALUES else model.class_count, cnp.NPY_FLOAT64
        )
        cdef bint packed = is_packed(&model.kernel, &X.view)
        cdef bint is_small = 4 * n <= PANEL_WIDTH or (model.kernel.kind == LINEAR and model.count < 6)
        cdef bint row_by_row = is_mixed_format or (is_small and packed and X.view.starts == NULL)
        cdef Py_ssize_t panels = 1
        if packed and not row_by_row:
            panels = max(min(n // (4 * PANEL_WIDTH * threads), 8192 // model.outputs, <Py_ssize_t>MAX_PANELS), 1)

        cdef EvaluationJob job
        job.model, job.X, job.output_kind, job.out = model, &X.view, <OutputKind>output_kind, cnp.PyArray_DATA(out)
        job.task_rows = min(ceil_divide(n, threads), 512) if row_by_row else panels * PANEL_WIDTH
        job.panel_size = 0 if row_by_row else get_panel_size(&model.kernel, &X.view)
        job.overflowed, job.scratch = False, Scratch(NULL, 0)
        job.column_slots = NULL
        job.buffer = reserve(&job.scratch, 8 * d * packed)
        job.values = reserve(&job.scratch, 8 * (model.strip * (1 if row_by_row else PANEL_WIDTH) + STRIP_PADDING))
        job.sums = reserve(&job.scratch, 8 * model.outputs * (1 if row_by_row else job.task_rows))
        job.packed = reserve(&job.scratch, 8 * panels * job.panel_size)
        job.vote_buffer = reserve(&job.scratch, 8 * (model.outputs + 2 * model.class_count))
        allocate(&job.scratch, threads)
        if X.view.starts != NULL and not (packed or row_by_row):
            job.column_slots = <int32_t*>calloc(threads * d, sizeof(int32_t))
            if job.column_slots == NULL:
                free(job.scratch.memory)
                raise MemoryError(f"Cannot allocate an index of {d} features.")
        with nogil:
            run_tasks(evaluate_rows if row_by_row else evaluate_panels, &job, ceil_divide(n, job.task_rows), threads)
        free(job.scratch.memory)
        free(job.column_slots)
        if job.overflowed:
            raise ValueError("The kernel values of X are too large for float64. Scale X like the training data.")
        return out


cdef tuple arrange_terms(coefficients, Py_ssize_t outputs, Py_ssize_t count, Py_ssize_t strip):
    """Return the arrays of `Terms`. Each run is padded with zero coefficients."""
    points = np.asarray(coefficients[1], np.int64)
    if len(points) and not (
        0 <= points.min() <= points.max() < count and 0 <= coefficients[0].min() <= coefficients[0].max() < outputs
    ):
        raise ValueError("dual_coef_ does not match support_ and intercept_.")
    keys = points // strip * outputs + coefficients[0]
    order = np.argsort(keys, kind="stable")
    runs, first_indices, lengths = np.unique(keys[order], return_index=True, return_counts=True)
    offsets = np.zeros(len(runs) + 1, np.int64)
    offsets[1:] = (-(-lengths // <int>TERMS_PER_GROUP) * <int>TERMS_PER_GROUP).cumsum()
    destinations = np.arange(len(order)) + (offsets[:len(runs)] - first_indices).repeat(lengths)
    point_indices, values = np.zeros(offsets[len(runs)], np.int32), np.zeros(offsets[len(runs)])
    point_indices[destinations], values[destinations] = points[order] % strip, coefficients[2][order]
    first_runs = runs.searchsorted(np.arange(ceil_divide(count, strip) + 1) * outputs).astype(np.int64)
    return first_runs, runs % outputs, offsets, point_indices, values


ctypedef struct CenteringJob:
    const RowsView* X
    const double* origin
    double* centered  # or NULL
    double* squared_norms
    Scratch scratch


cdef void center_block(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef CenteringJob* job = <CenteringJob*>context
    cdef Py_ssize_t i, d = job.X.d
    cdef double* buffer = <double*>part(&job.scratch, thread, 0)
    cdef const double* row
    for i in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, job.X.n)):
        if job.X.starts != NULL:
            job.squared_norms[i] = sparse_square(job.X, i)
        else:
            row = shifted_row(job.X, i, job.origin, buffer)
            job.squared_norms[i] = dot(row, row, d)
            if job.centered != NULL:
                memcpy(job.centered + i * d, row, 8 * d)


def center_rows(Rows X not None, origin, centered, int threads):
    """Return each row's squared distance from `origin`. Write dense rows minus `origin` to `centered`, if not None."""
    cdef cnp.ndarray squared_norms = new_vector(X.view.n, cnp.NPY_FLOAT64)
    cdef CenteringJob job = CenteringJob(
        &X.view,
        doubles(origin, X.view.d),
        doubles(centered, X.view.n * X.view.d),
        <double*>cnp.PyArray_DATA(squared_norms),
        Scratch(NULL, 0),
    )
    reserve(&job.scratch, 0 if X.is_sparse else 8 * X.view.d)
    allocate(&job.scratch, threads)
    with nogil:
        run_tasks(center_block, &job, ceil_divide(X.view.n, ROWS_PER_TASK), threads)
    free(job.scratch.memory)
    return squared_norms


def sparsify_rows(Rows X not None, origin):
    """Subtract `origin`, if not None, from dense rows, and return the result in CSR format."""
    cdef Py_ssize_t i, j, nonzero_count = 0, n = X.view.n, d = X.view.d
    cdef const double* shift = doubles(origin, d)
    cdef const double* row
    cdef double[::1] buffer = np.empty(d)
    cdef int64_t[::1] starts = np.zeros(n + 1, np.int64)
    with nogil:
        for i in range(n):
            row = shifted_row(&X.view, i, shift, &buffer[0])
            for j in range(d):
                nonzero_count += row[j] != 0
            starts[i + 1] = nonzero_count
    # Every value is written, and the next overwrites it if it is 0.
    cdef double[::1] values = np.empty(nonzero_count + 1)
    cdef int32_t[::1] columns = np.empty(nonzero_count + 1, np.int32)
    nonzero_count = 0
    with nogil:
        for i in range(n):
            row = shifted_row(&X.view, i, shift, &buffer[0])
            for j in range(d):
                values[nonzero_count], columns[nonzero_count] = row[j], j
                nonzero_count += row[j] != 0
    return Rows(values.base[:nonzero_count], starts=starts.base, columns=columns.base, width=d)


def compute_mean_row(Rows X not None, weights):
    """Return the mean of dense rows, with `weights` that sum to 1. It is exact for a constant column."""
    cdef const double* weight = doubles(weights, X.view.n)
    cdef Py_ssize_t i, d = X.view.d
    cdef cnp.ndarray anchor = X.take(np.argmax(weights, keepdims=True))[0], total = np.zeros(d), buffer = np.empty(d)
    cdef const double* row
    with nogil:
        for i in range(X.view.n):
            row = shifted_row(&X.view, i, <double*>cnp.PyArray_DATA(anchor), <double*>cnp.PyArray_DATA(buffer))
            add_multiple(<double*>cnp.PyArray_DATA(total), weight[i], row, d)
    return anchor + total
