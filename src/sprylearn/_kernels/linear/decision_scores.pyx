"""Score rows against classes, and turn the scores into labels or probabilities while they are in cache.

A `Scorer` fills a block of scores: by an affine map, by Gaussian distances, or column by column as naive Bayes
does. Non-finite input propagates to the scores, so it needs no separate validation pass.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp, fabs, log, log1p
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from sprylearn._kernels.common.arrays cimport array_data, new_aligned, new_matrix, new_vector
from sprylearn._kernels.common.matrix_view cimport Rows, RowsView, fetch_row
from sprylearn._kernels.linear.affine cimport (
    BLOCK_ROWS, AffineView, get_block_rows, score_block, get_score_stride, subtract_origin,
)
from sprylearn._kernels.common.softmax cimport sigmoid, softmax
from sprylearn._kernels.common.gemm cimport Strides, multiply
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, first, lane_sum, load, multiply_add, splat, store
from sprylearn._kernels.common.transpose cimport ByColumn, gather_band

import numpy as np

cnp.import_array()

cdef enum:  # the kinds of output, numbered as in `_base.estimator.score_model`
    SCORES, BEST, PROBABILITIES, LOG_PROBABILITIES

cdef enum:
    BAND_VALUES = 1 << 14  # which stay in L2

ctypedef struct ScoringJob:
    void* scorer
    RowsView X
    int answer
    bint float32_output, failed
    void* out
    Py_ssize_t columns, task_rows
    Scratch scratch
    Py_ssize_t work
    ByColumn source  # of the rows, if it has values
    Py_ssize_t band, band_rows


cdef void multiply_matrices(
    double* out, const double* start, const double* left, const double* right, Strides by, Py_ssize_t rows,
    Py_ssize_t columns, Py_ssize_t depth,
) noexcept nogil:
    multiply(out, start, left, right, by, rows, columns, depth, NULL)


cdef inline cnp.ndarray as_doubles(values):
    return cnp.PyArray_FROM_OTF(values, cnp.NPY_FLOAT64, cnp.NPY_ARRAY_IN_ARRAY)


cdef inline double* get_doubles(cnp.ndarray values) noexcept:
    return <double*>cnp.PyArray_DATA(values)


cdef cnp.ndarray pack_by_class(matrix, Py_ssize_t k, Py_ssize_t length):
    """Return the padded transpose of a k x length matrix, with one class per SIMD lane."""
    cdef Py_ssize_t stride = round_up(k, DOUBLE_LANES), j, c
    cdef cnp.ndarray input_matrix = as_doubles(matrix)
    if cnp.PyArray_SIZE(input_matrix) != k * length or (
        cnp.PyArray_NDIM(input_matrix) > 1 and cnp.PyArray_DIM(input_matrix, 0) != k
    ):
        raise ValueError(f"A fitted attribute has shape {np.shape(input_matrix)}; expected {(k, length)}.")
    cdef cnp.ndarray packed = new_aligned(length * stride, cnp.NPY_FLOAT64)
    cdef const double* values = <const double*>array_data(input_matrix, cnp.NPY_FLOAT64, k * length)
    cdef double* out = get_doubles(packed)
    for j in range(length):
        for c in range(k):
            out[j * stride + c] = values[c * length + j]
    return packed


cdef class Scorer:
    cdef readonly Py_ssize_t k, d
    cdef readonly double work  # cycles for each value read
    cdef Py_ssize_t stride, buffers
    cdef bint float32_output  # float32 rows get float32 output
    cdef bint log_odds  # one score stands for two classes
    cdef bint takes_sparse

    cdef void compute_scores(
        self, const RowsView* X, Py_ssize_t start, Py_ssize_t count, double* buffer, double* scores
    ) noexcept nogil:
        """Write a block's scores. `buffer` holds `buffers` padded copies of the block."""

    def answer(self, X, int answer, int threads):
        """Return the requested output for `Rows` or a C-contiguous matrix, or None if a row has no finite score."""
        cdef Rows rows = X if type(X) is Rows else Rows(X)
        return self.run_job(rows.view, ByColumn(NULL, 0, 0, False), answer, threads)

    def answer_columns(self, Rows columns not None, Py_ssize_t start, Py_ssize_t stop, int answer, int threads):
        """Like `answer`, for rows `start` to `stop` of a dense matrix that is given as its transpose."""
        cdef RowsView input_matrix = columns.view
        cdef const char* values = <const char*>input_matrix.values + start * (4 if input_matrix.single else 8)
        cdef RowsView rows = RowsView(
            min(stop, input_matrix.d) - start, input_matrix.n, NULL, input_matrix.single, NULL, NULL, NULL
        )
        return self.run_job(
            rows, ByColumn(values, input_matrix.d, input_matrix.n, input_matrix.single), answer, threads
        )

    cdef run_job(self, RowsView X, ByColumn source, int answer, int threads):
        cdef ScoringJob job
        if X.d != self.d:
            raise ValueError(f"The fitted attributes are for {self.d} features, but X has {X.d}.")
        if X.starts != NULL and not self.takes_sparse:
            raise TypeError("This model requires a dense X; got a sparse matrix. Pass X.toarray().")
        cdef Py_ssize_t n = X.n, row_count = min(n, get_block_rows(&X))
        cdef cnp.ndarray out
        job.scorer, job.X, job.source, job.answer, job.failed = <void*>self, X, source, answer, False
        job.float32_output = self.float32_output and X.single
        job.columns = 2 if self.log_odds and answer != SCORES else self.k
        if answer == BEST:
            out = new_vector(n, cnp.NPY_INT64)
        else:
            out = new_matrix(n, job.columns, cnp.NPY_FLOAT32 if job.float32_output else cnp.NPY_FLOAT64)
        job.out, job.task_rows = cnp.PyArray_DATA(out), round_up(ceil_divide(n, 8 * threads), BLOCK_ROWS)
        job.scratch = Scratch(NULL, 0)
        reserve(&job.scratch, 2 * (row_count * self.stride + 8) * sizeof(double))
        job.work = reserve(&job.scratch, (job.X.starts == NULL) * self.buffers * row_count * round_up(self.d, 8) * 8)
        job.band_rows = 0 if source.values == NULL else round_up(BAND_VALUES // self.d + 1, BLOCK_ROWS)
        job.band = reserve(&job.scratch, min(job.band_rows, n) * self.d * sizeof(double))
        allocate(&job.scratch, threads)
        if n <= BLOCK_ROWS:
            score_rows_task(&job, 0, 0)
        else:
            with nogil:
                run_tasks(score_rows_task, &job, ceil_divide(n, job.task_rows), threads)
        free(job.scratch.memory)
        return None if job.failed else out


cdef inline void write_output(const ScoringJob* job, Py_ssize_t i, Py_ssize_t c, double value) noexcept nogil:
    if job.float32_output:
        (<float*>job.out)[i * job.columns + c] = <float>value
    else:
        (<double*>job.out)[i * job.columns + c] = value


cdef void write_binary_outputs(
    ScoringJob* job, Py_ssize_t start, Py_ssize_t count, double* scores, double* buffer
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double log_normalizer
    cdef bint is_invalid = False
    for i in range(count):
        is_invalid |= scores[i] != scores[i]  # infinity is valid if one class has a prior of 0
    if is_invalid:
        job.failed = True
        return
    if job.answer == PROBABILITIES:
        memset(scores + count, 0, DOUBLE_LANES * sizeof(double))
        for i from 0 <= i < count by DOUBLE_LANES:
            store(buffer + i, sigmoid(splat(0.0) - load(scores + i)))
            store(scores + i, sigmoid(load(scores + i)))
    for i in range(count):
        if job.answer == BEST:
            (<int64_t*>job.out)[start + i] = scores[i] > 0
        elif job.answer == SCORES:
            write_output(job, start + i, 0, scores[i])
        elif job.answer == PROBABILITIES:
            write_output(job, start + i, 0, buffer[i])
            write_output(job, start + i, 1, scores[i])
        else:
            log_normalizer = log1p(exp(-fabs(scores[i])))
            write_output(job, start + i, 0, min(-scores[i], 0.0) - log_normalizer)
            write_output(job, start + i, 1, min(scores[i], 0.0) - log_normalizer)


cdef void write_multiclass_outputs(
    ScoringJob* job, Py_ssize_t start, Py_ssize_t count, Py_ssize_t k, Py_ssize_t stride, double* scores, double* buffer
) noexcept nogil:
    cdef double max_scores[BLOCK_ROWS]
    cdef double totals[BLOCK_ROWS]
    cdef double max_score, log_normalizer = 0
    cdef Py_ssize_t i, c, best
    cdef bint is_invalid = False
    for i in range(count):
        best, max_score = 0, -INFINITY
        for c in range(k):
            best = c if scores[i * stride + c] > max_score else best
            max_score = max(max_score, scores[i * stride + c])
            is_invalid |= scores[i * stride + c] != scores[i * stride + c]
        is_invalid |= not fabs(max_score) < INFINITY
        if job.answer == BEST:
            (<int64_t*>job.out)[start + i] = best
    if is_invalid:
        job.failed = True
    elif job.answer != BEST:
        if job.answer != SCORES:
            memcpy(buffer, scores, count * stride * sizeof(double))
            softmax(buffer, count, k, stride, &max_scores[0], &totals[0])
        for i in range(count):
            max_score = 0
            if job.answer == LOG_PROBABILITIES:
                max_score = max_scores[i]
                log_normalizer = log(<double><float>totals[i] if job.float32_output else totals[i])
            for c in range(k):
                if job.answer == PROBABILITIES:
                    write_output(job, start + i, c, buffer[i * stride + c])
                else:
                    write_output(job, start + i, c, (scores[i * stride + c] - max_score) - log_normalizer)


cdef void write_regression_outputs(
    ScoringJob* job, Py_ssize_t start, Py_ssize_t count, const double* scores
) noexcept nogil:
    """Write the predictions of a single-output regression."""
    cdef Py_ssize_t i
    cdef bint finite = True
    for i in range(count):
        finite &= fabs(scores[i]) < INFINITY
    if not finite:
        job.failed = True
    elif job.float32_output:
        for i in range(count):
            (<float*>job.out)[start + i] = <float>scores[i]
    else:
        memcpy(<double*>job.out + start, scores, count * sizeof(double))


cdef void score_rows_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef ScoringJob* job = <ScoringJob*>context
    cdef Py_ssize_t start = task * job.task_rows, stop = min(start + job.task_rows, job.X.n), count
    cdef Py_ssize_t stride = (<Scorer>job.scorer).stride, row_count = min(job.X.n, get_block_rows(&job.X))
    cdef double* scores = <double*>part(&job.scratch, thread, 0)
    cdef RowsView X = job.X
    cdef Py_ssize_t band_start = 0, band_stop = stop  # the rows that X holds
    if job.band_rows:
        X.values, band_stop = part(&job.scratch, thread, job.band), start
    memset(scores, 0, row_count * stride * sizeof(double))
    while start < stop:
        if start == band_stop:
            band_start, band_stop = start, min(start + job.band_rows, stop)
            gather_band(job.source, band_start, band_stop - band_start, <void*>X.values)
        count = min(row_count, stop - start)
        (<Scorer>job.scorer).compute_scores(
            &X, start - band_start, count, <double*>part(&job.scratch, thread, job.work), scores
        )
        if (<Scorer>job.scorer).log_odds:
            write_binary_outputs(job, start, count, scores, scores + row_count * stride + 8)
        elif stride == 1 and job.answer == SCORES:
            write_regression_outputs(job, start, count, scores)
        else:
            write_multiclass_outputs(
                job, start, count, (<Scorer>job.scorer).k, stride, scores, scores + row_count * stride + 8
            )
        start += count


@cython.final
@cython.no_gc
cdef class Affine(Scorer):
    """(x - origin) @ coefficients' + intercepts. `packed` copies the coefficients, which pays off for many rows."""

    cdef AffineView view
    cdef cnp.ndarray coefficients, intercepts, origin

    def __init__(self, coefficients, intercepts, bint classify, bint packed, origin=None, double threshold=NAN):
        self.float32_output = cnp.PyArray_Check(coefficients) and cnp.PyArray_TYPE(coefficients) == cnp.NPY_FLOAT32
        self.coefficients, self.intercepts = as_doubles(coefficients), as_doubles(intercepts)
        cdef int axes = cnp.PyArray_NDIM(self.coefficients)
        if not 1 <= axes <= 2 or cnp.PyArray_SIZE(self.coefficients) == 0:
            raise ValueError("coef_ must be a vector or a matrix.")
        self.d = cnp.PyArray_DIM(self.coefficients, axes - 1)
        self.k = cnp.PyArray_SIZE(self.coefficients) // self.d
        if cnp.PyArray_SIZE(self.intercepts) == 1 < self.k:
            self.intercepts = self.intercepts.repeat(self.k)
        if cnp.PyArray_SIZE(self.intercepts) != self.k:
            raise ValueError(f"intercept_ must have one value for each of the {self.k} rows of coef_.")
        self.stride, self.buffers, self.work = get_score_stride(self.k), 1, 1 + self.k / 8.0
        self.log_odds, self.takes_sparse = classify and self.k == 1, origin is None
        self.view.k, self.view.stride, self.view.threshold = self.k, self.stride, threshold
        if origin is not None:
            self.origin = as_doubles(origin)
            self.view.origin = <const double*>array_data(self.origin, cnp.NPY_FLOAT64, self.d)
        if packed and self.k > 1:
            self.coefficients = pack_by_class(self.coefficients, self.k, self.d)
            self.intercepts = pack_by_class(self.intercepts, self.k, 1)
            self.view.packed = get_doubles(self.coefficients)
        self.view.coefficients, self.view.intercepts = get_doubles(self.coefficients), get_doubles(self.intercepts)

    cdef void compute_scores(
        self, const RowsView* X, Py_ssize_t start, Py_ssize_t count, double* buffer, double* scores
    ) noexcept nogil:
        cdef Py_ssize_t i
        score_block(&self.view, X, start, count, buffer, scores, multiply_matrices)
        if self.log_odds and fabs(self.view.intercepts[0]) < INFINITY:
            for i in range(count):
                scores[i] += scores[i] - scores[i]  # NaN unless it is finite


@cython.final
cdef class Quadratic(Scorer):
    """constant - |(x - mean) @ precision_cholesky|^2 / 2 for each class. Each factor is upper triangular."""

    cdef cnp.ndarray arrays
    cdef const double* means
    cdef const double* constants
    cdef const double* precision_cholesky

    def __init__(self, means, precision_cholesky, constants):
        means = as_doubles(means)
        if means.ndim != 2 or means.size == 0:
            raise ValueError(f"means_ must be a non-empty matrix; got shape {means.shape}.")
        self.k, self.d = means.shape
        if np.shape(precision_cholesky) != (self.k, self.d, self.d) or np.shape(constants) != (self.k,):
            raise ValueError(f"means_ has shape {means.shape}, which does not match the fitted covariances.")
        cdef Py_ssize_t step = round_up(self.d, 8), size = self.k * self.d * step
        self.stride, self.buffers, self.float32_output = round_up(self.k, DOUBLE_LANES), 3, True
        self.work = self.k * (1 + self.d / 12.0)
        self.arrays = new_aligned(size + self.k * (self.d + 1), cnp.NPY_FLOAT64)
        self.arrays[:size].reshape(self.k, self.d, step)[..., :self.d] = precision_cholesky
        self.arrays[size:size + self.k] = constants
        self.arrays[size + self.k:] = means.ravel()
        self.precision_cholesky = get_doubles(self.arrays)
        self.constants, self.means = self.precision_cholesky + size, self.precision_cholesky + size + self.k

    cdef void compute_scores(
        self, const RowsView* X, Py_ssize_t start, Py_ssize_t count, double* buffer, double* scores
    ) noexcept nogil:
        cdef Py_ssize_t d = self.d, step = round_up(d, 8), c, i, j, end
        cdef double* centered = buffer + count * step
        cdef double* whitened = centered + count * step
        cdef const double* rows[BLOCK_ROWS]
        cdef Doubles total
        for i in range(count):
            rows[i] = fetch_row(X, start + i, buffer + i * step)
        for c in range(self.k):
            for i in range(count):
                subtract_origin(rows[i], self.means + c * d, d, centered + i * step)
            for j from 0 <= j < d by 3 * DOUBLE_LANES:
                end = min(j + 3 * DOUBLE_LANES, d)
                multiply_matrices(
                    whitened + j, NULL, centered, self.precision_cholesky + c * d * step + j,
                    Strides(step, 0, step, 1, step),
                    count, end - j, end,
                )
            for i in range(count):
                total = splat(0.0)
                for j from 0 <= j < d by DOUBLE_LANES:
                    total = multiply_add(load(whitened + i * step + j), load(whitened + i * step + j), total)
                scores[i * self.stride + c] = self.constants[c] - first(lane_sum(total)) / 2


# A segment of a kernel density's grid, as `naive_bayes._density` lays it out.
ctypedef struct GridSegment:
    double low  # its first and last training value
    double high
    double node  # the index of `low` in the table

cdef enum:
    NODES_PER_WIDTH = 16
    GRID_MARGIN = 88  # nodes beyond the training values, past which the tail is Gaussian


cdef inline double interpolate_log_density(
    double x, const GridSegment* segment, Py_ssize_t count, double nodes_per_unit, const double* table
) noexcept nogil:
    cdef Py_ssize_t half
    while count > 1:
        half = count // 2
        segment += half if x - segment[half - 1].high > segment[half].low - x else 0
        count -= half
    cdef double position = (x - segment.low) * nodes_per_unit, end = (segment.high - segment.low) * nodes_per_unit
    cdef double clamped = min(max(position, <double>-GRID_MARGIN), end + GRID_MARGIN)
    cdef double overshoot = fabs(position - clamped)
    cdef Py_ssize_t node = <Py_ssize_t>(segment.node + clamped)
    cdef double value = table[node] + (table[node + 1] - table[node]) * (segment.node + clamped - node)
    return value - overshoot * (overshoot + 2 * GRID_MARGIN) * (0.5 / (NODES_PER_WIDTH * NODES_PER_WIDTH))


# From `left_edge` to that of the next piece, the density is a polynomial in (x - left_edge) * pitch / NODES_PER_WIDTH.
ctypedef struct Piece:
    double left_edge
    double constant
    double linear
    double quadratic


cdef inline double evaluate_pieces(
    double x, const Piece* piece, Py_ssize_t count, double nodes_per_unit
) noexcept nogil:
    """Return the log-density of a piecewise polynomial whose last piece is 0."""
    cdef Py_ssize_t half
    if x < piece.left_edge:
        return -INFINITY
    while count > 1:
        half = count // 2
        piece += half if piece[half].left_edge <= x else 0
        count -= half
    cdef double offset = (x - piece.left_edge) * nodes_per_unit / <double>NODES_PER_WIDTH
    cdef double density = piece.constant + offset * (piece.linear + offset * piece.quadratic)
    return log(density * nodes_per_unit / <double>NODES_PER_WIDTH) if density > 0 else -INFINITY


cdef cnp.ndarray validate_offsets(offsets, Py_ssize_t segment_count, Py_ssize_t min_length):
    """Return a copy of the bounds of `segment_count` consecutive segments, each of at least `min_length` items."""
    offsets = np.array(offsets, np.int64)
    if offsets.shape != (segment_count + 1,) or offsets[0] != 0 or offsets.min() < 0:
        raise ValueError(f"The fitted tables must have {segment_count + 1} non-negative offsets that start at 0.")
    if np.diff(offsets).min(initial=min_length) < min_length:
        raise ValueError("The offsets of the fitted tables must increase.")
    return offsets


@cython.final
cdef class Columns(Scorer):
    """Log priors plus a term for each column that has a value: normal, categorical or a kernel density."""

    cdef list owned_arrays
    cdef Py_ssize_t n_normal, n_categorical, n_kernel
    cdef const int64_t* normal
    cdef const int64_t* categorical
    cdef const int64_t* kernel
    cdef const int64_t* category_offsets
    cdef const int64_t* segment_offsets
    cdef const double* priors
    cdef const double* means
    cdef const double* scales
    cdef const double* constants
    cdef const double* category_log_probabilities
    cdef const double* pitches
    cdef const double* table
    cdef const GridSegment* segments
    cdef const int64_t* piece_offsets
    cdef const Piece* pieces

    def __init__(self, Py_ssize_t d, log_priors, bint float32_output):
        if d < 1 or np.ndim(log_priors) != 1 or len(log_priors) == 0:
            raise ValueError("n_features_in_ must be positive, and the class priors must be a non-empty vector.")
        self.k, self.d, self.owned_arrays, self.float32_output, self.buffers = len(log_priors), d, [], float32_output, 1
        self.stride, self.work = round_up(self.k, DOUBLE_LANES), 2 + self.k
        self.priors = self.retain_packed(log_priors, 1)

    cdef const double* retain_packed(self, matrix, Py_ssize_t length) except? NULL:
        self.owned_arrays.append(pack_by_class(matrix, self.k, length))
        return get_doubles(self.owned_arrays[len(self.owned_arrays) - 1])

    cdef const void* retain_array(self, array, int dtype, Py_ssize_t size) except? NULL:
        self.owned_arrays.append(array)
        return array_data(array, dtype, size)

    cdef const int64_t* retain_columns(self, columns) except? NULL:
        indices = np.array(columns, np.int64)
        if indices.ndim != 1 or indices.min(initial=0) < 0 or indices.max(initial=0) >= self.d:
            raise ValueError(f"The fitted attributes refer to columns outside n_features_in_={self.d}.")
        return <const int64_t*>self.retain_array(indices, cnp.NPY_INT64, 0)

    def add_normal(self, columns, means, scales, constants):
        """Add Gaussian columns, each of which contributes constant - ((x - mean) * scale)^2."""
        self.n_normal = len(columns)
        self.normal = self.retain_columns(columns)
        self.means, self.scales = self.retain_packed(means, self.n_normal), self.retain_packed(scales, self.n_normal)
        self.constants = self.retain_packed(constants, self.n_normal)

    def add_categorical(self, columns, starts, log_probabilities):
        """Add categorical columns. Known category c of column j contributes `log_probabilities[:, starts[j] + c]`."""
        self.n_categorical = len(columns)
        self.categorical = self.retain_columns(columns)
        starts = validate_offsets(starts, self.n_categorical, 0)
        self.category_offsets = <const int64_t*>self.retain_array(starts, cnp.NPY_INT64, self.n_categorical + 1)
        self.category_log_probabilities = self.retain_packed(
            log_probabilities, self.category_offsets[self.n_categorical]
        )

    def add_kernel(self, columns, pitches, starts, segments, table):
        """Add density columns. Density m = j * k + class has pitches[m] nodes per unit and segments from starts[m]."""
        self.n_kernel = len(columns)
        self.kernel = self.retain_columns(columns)
        starts = validate_offsets(starts, self.n_kernel * self.k, 1)
        pitches, segments = np.array(pitches, float), np.array(segments, float, order="C")
        if pitches.shape != (len(starts) - 1,) or segments.shape != (starts[len(pitches)], 3):
            raise ValueError("The fitted kernel densities do not match the classes and columns.")
        low, high, first_node = segments.T
        last_node = first_node + (high - low) * pitches.repeat(np.diff(starts))
        is_in_table = (low <= high) & (first_node >= <int>GRID_MARGIN) & (
            last_node + <int>GRID_MARGIN + 2 < np.size(table)
        )
        if not (is_in_table.all() and (pitches > 0).all()):
            raise ValueError("A fitted kernel density refers to nodes outside its table.")
        self.pitches = <const double*>self.retain_array(pitches, cnp.NPY_FLOAT64, self.n_kernel * self.k)
        self.segment_offsets = <const int64_t*>self.retain_array(starts, cnp.NPY_INT64, self.n_kernel * self.k + 1)
        self.segments = <const GridSegment*>self.retain_array(segments, cnp.NPY_FLOAT64, 0)
        self.table = <const double*>self.retain_array(table, cnp.NPY_FLOAT64, 0)
        self.work += 20 * self.k

    def add_pieces(self, offsets, pieces):
        """After `add_kernel`: density m is the larger of its table and the pieces from offsets[m] on."""
        offsets = validate_offsets(offsets, self.n_kernel * self.k, 1)
        if np.shape(pieces) != (offsets[len(offsets) - 1], 4):
            raise ValueError(f"The fitted polynomial pieces have shape {np.shape(pieces)}, unlike their offsets.")
        self.piece_offsets = <const int64_t*>self.retain_array(offsets, cnp.NPY_INT64, 0)
        self.pieces = <const Piece*>self.retain_array(pieces, cnp.NPY_FLOAT64, 0)
        self.work += 100 * self.k

    cdef inline double evaluate_density(self, Py_ssize_t index, double x) noexcept nogil:
        cdef Py_ssize_t start = self.segment_offsets[index]
        cdef double nodes_per_unit = self.pitches[index]
        cdef double value = interpolate_log_density(
            x, self.segments + start, self.segment_offsets[index + 1] - start, nodes_per_unit, self.table
        )
        if self.pieces == NULL:
            return value
        start = self.piece_offsets[index]
        return max(
            value, evaluate_pieces(x, self.pieces + start, self.piece_offsets[index + 1] - start, nodes_per_unit)
        )

    cdef inline void score_gaussian_columns(self, int row_count, const double** rows, double* scores) noexcept nogil:
        cdef Doubles totals[4]
        cdef Doubles z_score
        cdef Py_ssize_t c, j, offset
        cdef double x
        cdef int r
        for c from 0 <= c < self.k by DOUBLE_LANES:
            for r in range(row_count):
                totals[r] = load(self.priors + c)
            for j in range(self.n_normal):
                offset = j * self.stride + c
                for r in range(row_count):
                    x = rows[r][self.normal[j]]
                    if x == x:
                        z_score = (splat(x) - load(self.means + offset)) * load(self.scales + offset)
                        totals[r] = totals[r] + (load(self.constants + offset) - z_score * z_score)
            for r in range(row_count):
                store(scores + r * self.stride + c, totals[r])

    cdef void compute_scores(
        self, const RowsView* X, Py_ssize_t start, Py_ssize_t count, double* buffer, double* scores
    ) noexcept nogil:
        cdef Py_ssize_t stride = self.stride, vector_end = count - count % 4, i, j, c, offset
        cdef const double* rows[BLOCK_ROWS]
        cdef const double* row
        cdef Doubles total
        cdef double x
        for i in range(count):
            rows[i] = fetch_row(X, start + i, buffer + i * self.d)
        for i in range(0, vector_end, 4):
            self.score_gaussian_columns(4, &rows[i], scores + i * stride)
        for i in range(vector_end, count):
            self.score_gaussian_columns(1, &rows[i], scores + i * stride)
        for i in range(count if self.n_categorical or self.n_kernel else 0):
            row = rows[i]
            for c from 0 <= c < self.k by DOUBLE_LANES:
                total = load(scores + i * stride + c)
                for j in range(self.n_categorical):
                    x, offset = row[self.categorical[j]], self.category_offsets[j]
                    if 0 <= x < self.category_offsets[j + 1] - offset and x == <Py_ssize_t>x:
                        total = total + load(self.category_log_probabilities + (offset + <Py_ssize_t>x) * stride + c)
                    elif x == x and not (0 <= x < 2.0 ** 53 and x == <int64_t>x):
                        total = splat(<double>NAN)
                store(scores + i * stride + c, total)
            for j in range(self.n_kernel):
                x = row[self.kernel[j]]
                if x == x:
                    for c in range(self.k):
                        scores[i * stride + c] += self.evaluate_density(j * self.k + c, x)
