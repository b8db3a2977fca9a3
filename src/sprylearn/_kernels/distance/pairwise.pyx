"""The distance matrix between two sets of dense rows, blocked like a matrix product.

`fill_distances` splits the matrix into tasks. `fill_tiles` packs a task's rows of Y into panels, `fill_block` is
the core loop that runs the register tile over them, and `write_tiles` converts its sums to distances.

Low-dimensional data uses direct differences. High-dimensional data uses the expansion |x|^2 + |y|^2 - 2 x.y about a
common origin, whose error is at most `rounding * (|x|^2 + |y|^2)` (Higham, "Accuracy and Stability of Numerical
Algorithms", section 3.1). Entries that are too small for that error, because of cancellation, are recomputed with
the exact distance. Every step is symmetric in x and y, so d(x, y) and d(y, x) have the same bits.
"""

cimport numpy as cnp
from cython cimport floating
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN, FLT_EPSILON, FLT_MAX, FLT_MIN
from libc.stdint cimport uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy
from sprylearn._kernels.common.arrays cimport array_data, new_aligned
from sprylearn._kernels.common.matrix_view cimport (
    ANGULAR, CHEBYSHEV, EUCLIDEAN, HAMMING, MANHATTAN, MINKOWSKI, Metric, MetricKind, MetricView, Rows, RowsView,
    fetch_row,
)
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    TILE_ROWS, Vec, lanes, less_bits, load, lowest_bit, maximum, minimum, multiply_add, splat, square_root,
    store_converted, where_equal,
)
from sprylearn._kernels.common.vector_math cimport exponential, logarithm
from sprylearn._kernels.distance.exact cimport DensePair, compute_distance, total_of
from sprylearn._kernels.distance.tile cimport (
    ABSOLUTE_DIFFERENCES, FUSED_PRODUCTS, FUSED_SQUARES, MAX_DIFFERENCE, MISMATCHES, PANEL, POWERS, PRODUCTS, Operation,
    pack_point, tile,
)

cnp.import_array()

cdef enum:
    MAX_TILES = 8  # row tiles that share one pass over the panels
    CACHE_BYTES = 1 << 18  # the part of L2 that the panels of a task may use
    MIRROR_BLOCK = 64
    MIN_TASK_COLUMNS = 512  # fewer columns would not amortize preparing the rows of X
    MAX_TASK_COLUMNS = 4096
    MIN_ROWS_PER_THREAD = 256  # fewer rows of X do not amortize packing the same panels in several tasks
    TASKS_PER_THREAD = 3  # for load balancing
    COLUMN_ALIGNMENT = 32  # a multiple of the panel width for every dtype and instruction set

ctypedef struct PairwiseJob:
    const RowsView* X
    const RowsView* Y
    MetricView metric
    const double* origin  # NULL unless the expansion is used
    char* out
    bint is_float32  # the output is float32
    Py_ssize_t diagonal  # entries left of column row + diagonal may be skipped
    double underflow_threshold  # smaller totals may have underflowed
    bint overflowed
    Py_ssize_t task_rows, task_columns, block_rows
    void* panel_cache  # the panels of all of Y and then their norms, or NULL if each task packs its own
    bint is_packed
    Scratch scratch
    Py_ssize_t x_buffer, y_buffer, block, block_norms, panels, panel_norms


cdef inline Py_ssize_t get_block_depth(bint is_float32) noexcept nogil:
    """Return the dimensions to sum at a time: few enough to keep a panel in L1 and to bound float32 rounding."""
    return 64 if is_float32 else 256


cdef inline char* get_output_pointer(const PairwiseJob* job, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return job.out + (i * job.Y.n + j) * (4 if job.is_float32 else 8)


cdef inline void write_exact_range(
    MetricView metric, PairwiseJob* job, int thread, Py_ssize_t i, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Write the exact distances from row `i` of X to rows `start` to `stop` of Y."""
    cdef RowsView Y = job.Y[0]
    cdef const double* x = fetch_row(job.X, i, <double*>part(&job.scratch, thread, job.x_buffer))
    cdef double* buffer = <double*>part(&job.scratch, thread, job.y_buffer)
    cdef char* out = get_output_pointer(job, i, 0)
    cdef bint is_float32 = job.is_float32
    cdef double distance
    cdef Py_ssize_t j
    for j in range(start, stop):
        distance = compute_distance(metric, DensePair(x, fetch_row(&Y, j, buffer), Y.d), Y.d)
        if not distance <= (FLT_MAX if is_float32 else DBL_MAX):
            job.overflowed = True
        elif is_float32:
            (<float*>out)[j] = <float>distance
        else:
            (<double*>out)[j] = distance


cdef void write_exact_distances(
    PairwiseJob* job, int thread, Py_ssize_t i, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    if job.metric.kind == EUCLIDEAN:  # a specialized loop, with the metric known at compile time
        write_exact_range(MetricView(EUCLIDEAN, 2), job, thread, i, start, stop)
    else:
        write_exact_range(job.metric, job, thread, i, start, stop)


cdef floating prepare_row(
    const PairwiseJob* job, int thread, const RowsView* rows, Py_ssize_t i, floating* out
) noexcept nogil:
    """Convert row `i` to the tile's dtype and origin. Return its squared norm if the expansion is used, else 0."""
    cdef double* buffer = <double*>part(&job.scratch, thread, job.x_buffer)
    cdef const double* origin = job.origin
    cdef const double* row
    cdef Py_ssize_t j, d = rows.d
    if origin == NULL and rows.directions == NULL and rows.single == (sizeof(floating) == 4):
        memcpy(out, <const floating*>rows.values + i * d, d * sizeof(floating))
        return 0
    row = fetch_row(rows, i, buffer)
    if origin != NULL:
        for j in range(d):
            buffer[j] = row[j] - origin[j]
        row = buffer
    for j in range(d):
        out[j] = <floating>row[j]
    return 0 if origin == NULL else <floating>total_of(PRODUCTS, DensePair(row, row, d))


cdef inline Vec[floating] sums_to_distances(
    Operation operation, MetricView metric, Vec[floating] total, Py_ssize_t d
) noexcept nogil:
    cdef Vec[floating] zero = splat(<floating>0)
    if operation == MISMATCHES:
        return total / splat(<floating>d)
    if floating is double:
        if operation == POWERS:
            return where_equal(total, zero, zero, exponential(logarithm(total) * splat(1 / metric.p)))
    if operation == FUSED_PRODUCTS or operation == FUSED_SQUARES:
        if metric.kind == EUCLIDEAN:
            return square_root(total)  # a negative total is recomputed anyway
        if metric.kind == ANGULAR:
            return minimum(total * splat(<floating>0.5), splat(<floating>2))
    return total


cdef inline uint32_t write_row(
    Operation operation, MetricView metric, bint is_float32, Py_ssize_t d, char* out, const Vec[floating]* totals,
    floating row_norm, const floating* column_norms, floating cancellation_threshold, floating underflow_threshold,
) noexcept nogil:
    """Write one row of a tile as distances, and return the bit mask of the lanes to recompute exactly."""
    cdef int v, lane_count = lanes(column_norms)
    cdef Vec[floating] total, norms, distance, min_total = splat(underflow_threshold)
    cdef Vec[floating] max_value = splat(<floating>(FLT_MAX if is_float32 else DBL_MAX))
    cdef uint32_t finite_mask = 0, cancelled_mask = 0
    for v in range(2):
        total = totals[v]
        if operation == FUSED_PRODUCTS:
            norms = splat(row_norm) + load(column_norms + v * lane_count)
            total = multiply_add(total, splat(<floating>-2), norms)
            min_total = multiply_add(norms, splat(cancellation_threshold), splat(underflow_threshold))
        distance = sums_to_distances(operation, metric, total, d)
        finite_mask |= (
            less_bits(maximum(distance, total) if operation == POWERS else total, max_value) << (v * lane_count)
        )
        cancelled_mask |= less_bits(total, min_total) << (v * lane_count)
        if sizeof(floating) == 4 or is_float32:
            store_converted(<float*>out + v * lane_count, distance)
        else:
            store_converted(<double*>out + v * lane_count, distance)
    return cancelled_mask | ~finite_mask


cdef inline void write_tiles(
    Operation operation, MetricView metric, bint is_float32, PairwiseJob* job, int thread, Py_ssize_t row_start,
    Py_ssize_t row_count, Py_ssize_t j, Py_ssize_t count, const Vec[floating]* sums, const floating* row_norms,
    const floating* column_norms, floating cancellation_threshold,
) noexcept nogil:
    """Write `count` columns, starting at `j`, for a block of rows, and recompute the inaccurate entries."""
    cdef double partial_panel[PANEL]
    cdef uint32_t recompute_masks[TILE_ROWS * MAX_TILES]
    cdef uint32_t any_recompute = 0, column_mask = <uint32_t>((1ULL << count) - 1)
    cdef char* out = get_output_pointer(job, row_start, j)
    cdef Py_ssize_t r, column, size = 4 if is_float32 else 8, stride = job.Y.n * size, d = job.X.d
    cdef bint is_full_panel = count == 2 * lanes(row_norms)
    cdef floating underflow_threshold = <floating>job.underflow_threshold
    for r in range(row_count):
        recompute_masks[r] = column_mask & write_row(
            operation, metric, is_float32, d, out if is_full_panel else <char*>partial_panel, &sums[2 * r],
            row_norms[r], column_norms, cancellation_threshold, underflow_threshold,
        )
        if not is_full_panel:
            memcpy(out, partial_panel, count * size)
        any_recompute |= recompute_masks[r]
        out += stride
    if not any_recompute:
        return
    for r in range(row_count):
        while recompute_masks[r]:
            column = j + lowest_bit(recompute_masks[r])
            write_exact_distances(job, thread, row_start + r, column, column + 1)
            recompute_masks[r] &= recompute_masks[r] - 1


cdef inline void fill_block(
    Operation operation, PairwiseJob* job, int thread, Py_ssize_t row_start, Py_ssize_t row_count,
    Py_ssize_t column_start, Py_ssize_t column_stop, const floating* panels, const floating* column_norms,
) noexcept nogil:
    """Compute the distances from a block of prepared rows to the task's panels.

    The loops run over panels, then blocks of dimensions, then tiles of rows, so that one part of a panel stays in
    L1 for all the rows.
    """
    cdef Vec[floating] sums[2 * TILE_ROWS * MAX_TILES]
    cdef Vec[floating] totals[2 * TILE_ROWS]
    cdef const floating* rows[TILE_ROWS]
    cdef const floating* block = <const floating*>part(&job.scratch, thread, job.block)
    cdef const floating* row_norms = <const floating*>part(&job.scratch, thread, job.block_norms)
    cdef Py_ssize_t d = job.X.d, panel_width = 2 * lanes(panels), j = column_start, first_dimension, tile_start, r
    cdef Py_ssize_t depth = get_block_depth(sizeof(floating) == 4)
    cdef floating cancellation_threshold = get_cancellation_threshold(
        d, sizeof(floating) == 4, job.metric.kind == ANGULAR
    )
    # The other operations need registers for constants.
    cdef int tile_rows = TILE_ROWS if operation <= FUSED_SQUARES else TILE_ROWS // 2
    cdef bint has_output_dtype = job.is_float32 == (sizeof(floating) == 4)
    cdef bint is_common_case = operation <= FUSED_SQUARES and job.metric.kind == EUCLIDEAN and has_output_dtype
    if row_start + job.diagonal > column_start:  # skip the panels that lie entirely below the diagonal
        j += (row_start + job.diagonal - column_start) // panel_width * panel_width
    while j < column_stop:
        for first_dimension from 0 <= first_dimension < d by depth:
            for tile_start from 0 <= tile_start < row_count by TILE_ROWS:
                for r in range(TILE_ROWS):  # a partial tile repeats the last row
                    rows[r] = block + min(tile_start + r, row_count - 1) * d + first_dimension
                    totals[2 * r] = totals[2 * r + 1] = splat(<floating>0)
                for r from 0 <= r < TILE_ROWS by tile_rows:
                    tile(
                        operation, tile_rows, &rows[r], panels + (j - column_start) * d + first_dimension * panel_width,
                        min(d - first_dimension, depth), <floating>job.metric.p, &totals[2 * r],
                    )
                for r in range(2 * TILE_ROWS):  # combine with the previous blocks of dimensions
                    if first_dimension == 0:
                        sums[2 * tile_start + r] = totals[r]
                    elif operation == MAX_DIFFERENCE:
                        sums[2 * tile_start + r] = maximum(sums[2 * tile_start + r], totals[r])
                    else:
                        sums[2 * tile_start + r] = sums[2 * tile_start + r] + totals[r]
        if is_common_case and j + panel_width <= column_stop:  # specialized at compile time
            write_tiles(
                operation, MetricView(EUCLIDEAN, 2), sizeof(floating) == 4, job, thread, row_start, row_count, j,
                panel_width, &sums[0], row_norms, column_norms + j - column_start, cancellation_threshold,
            )
        else:
            write_tiles(
                operation, job.metric, job.is_float32, job, thread, row_start, row_count, j,
                min(panel_width, column_stop - j), &sums[0], row_norms, column_norms + j - column_start,
                cancellation_threshold,
            )
        j += panel_width


cpdef double get_cancellation_threshold(Py_ssize_t d, bint is_float32, bint angular) noexcept nogil:
    """Return the fraction of |x|^2 + |y|^2 below which the expansion may miss the documented accuracy."""
    cdef double rounding_count = min(d, get_block_depth(is_float32)) + d // get_block_depth(is_float32) + 8
    cdef double rounding = rounding_count * (FLT_EPSILON if is_float32 else DBL_EPSILON) / 2
    # Cosine distances have an absolute tolerance, so only zeros need recomputing.
    return 2 * rounding if angular else rounding / (2e-5 if is_float32 else 1e-10)


cdef void fill_tiles(PairwiseJob* job, Py_ssize_t task, int thread, floating* panels) noexcept nogil:
    """Run one task: pack its rows of Y into panels, then process its rows of X block by block."""
    cdef Py_ssize_t row_tasks = ceil_divide(job.X.n, job.task_rows), d = job.X.d, panel_width = 2 * lanes(panels)
    cdef Py_ssize_t row_start = task % row_tasks * job.task_rows, column_start = task // row_tasks * job.task_columns
    cdef Py_ssize_t row_stop = min(row_start + job.task_rows, job.X.n)
    cdef Py_ssize_t column_stop = min(column_start + job.task_columns, job.Y.n)
    cdef floating* block = <floating*>part(&job.scratch, thread, job.block)
    cdef floating* row_norms = <floating*>part(&job.scratch, thread, job.block_norms)
    cdef floating* column_norms = <floating*>part(&job.scratch, thread, job.panel_norms)
    cdef MetricKind kind = job.metric.kind
    cdef Py_ssize_t j, row_count
    row_stop = min(row_stop, column_stop - job.diagonal)
    if row_start >= row_stop:
        return
    if job.panel_cache != NULL:
        panels = <floating*>job.panel_cache + column_start * d
        column_norms = <floating*>job.panel_cache + round_up(job.Y.n, COLUMN_ALIGNMENT) * d + column_start
    for j in range(0 if job.is_packed else round_up(column_stop - column_start, panel_width)):
        column_norms[j] = prepare_row(job, thread, job.Y, min(column_start + j, column_stop - 1), block)
        pack_point(<const floating*>block, d, panels + (j - j % panel_width) * d, j % panel_width)
    cdef const floating* packed = panels
    cdef const floating* norms = column_norms
    while row_start < row_stop:
        row_count = min(job.block_rows, row_stop - row_start)
        for j in range(row_count):
            row_norms[j] = prepare_row(job, thread, job.X, row_start + j, block + j * d)
        if kind == MANHATTAN:
            fill_block(
                ABSOLUTE_DIFFERENCES, job, thread, row_start, row_count, column_start, column_stop, packed, norms
            )
        elif kind == CHEBYSHEV:
            fill_block(MAX_DIFFERENCE, job, thread, row_start, row_count, column_start, column_stop, packed, norms)
        elif kind == HAMMING:
            fill_block(MISMATCHES, job, thread, row_start, row_count, column_start, column_stop, packed, norms)
        elif sizeof(floating) == 8 and kind == MINKOWSKI:
            fill_block(POWERS, job, thread, row_start, row_count, column_start, column_stop, packed, norms)
        elif job.origin != NULL:
            fill_block(FUSED_PRODUCTS, job, thread, row_start, row_count, column_start, column_stop, packed, norms)
        else:
            fill_block(FUSED_SQUARES, job, thread, row_start, row_count, column_start, column_stop, packed, norms)
        row_start += row_count


cdef void run_float32_task(void* job, Py_ssize_t task, int thread) noexcept nogil:
    fill_tiles(
        <PairwiseJob*>job, task, thread, <float*>part(&(<PairwiseJob*>job).scratch, thread, (<PairwiseJob*>job).panels)
    )


cdef void run_float64_task(void* job, Py_ssize_t task, int thread) noexcept nogil:
    fill_tiles(
        <PairwiseJob*>job, task, thread, <double*>part(&(<PairwiseJob*>job).scratch, thread, (<PairwiseJob*>job).panels)
    )


cdef void run_exact_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef PairwiseJob* job = <PairwiseJob*>context
    cdef Py_ssize_t row_tasks = ceil_divide(job.X.n, job.task_rows), i
    cdef Py_ssize_t row_start = task % row_tasks * job.task_rows, column_start = task // row_tasks * job.task_columns
    for i in range(row_start, min(row_start + job.task_rows, job.X.n)):
        write_exact_distances(job, thread, i, column_start, min(column_start + job.task_columns, job.Y.n))


def fill_distances(
    Rows X not None, Rows Y not None, Metric metric not None, cnp.ndarray out not None, int threads,
    int arithmetic_bytes, origin, bint may_underflow, diagonal, list panel_cache=None,
):
    """Write the distances to `out`, and return False if any overflows its dtype.

    `arithmetic_bytes` is 4 or 8 for tiles of that precision, and 0 for exact distances only. An `origin` selects
    the expansion. With a `diagonal`, entries left of column row + diagonal may be skipped. An empty list
    `panel_cache` receives the packed Y, which later calls with the same Y and arithmetic reuse.
    """
    cdef PairwiseJob job
    cdef Py_ssize_t d = X.view.d, item_size = max(arithmetic_bytes, 4), task_count
    if Y.view.d != d:
        raise TypeError("X and Y must have the same number of columns.")
    job.X, job.Y, job.metric, job.overflowed = &X.view, &Y.view, metric.view, False
    job.is_float32 = cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT32
    if arithmetic_bytes == 4 and not job.is_float32:
        raise TypeError("arithmetic_bytes=4 requires out to have dtype float32.")
    job.out = <char*>array_data(out, cnp.NPY_FLOAT32 if job.is_float32 else cnp.NPY_FLOAT64, X.view.n * Y.view.n)
    job.origin = <const double*>array_data(origin, cnp.NPY_FLOAT64, d)
    job.diagonal = -X.view.n if diagonal is None else diagonal
    job.underflow_threshold = may_underflow * (FLT_MIN / FLT_EPSILON if item_size == 4 else DBL_MIN / DBL_EPSILON)

    # If the panels fit L2, a block is one tile of rows, so the output is written in few streams.
    cdef Py_ssize_t cached_columns = CACHE_BYTES // (d * item_size)
    job.task_columns = round_up(
        min(max(cached_columns, MIN_TASK_COLUMNS), MAX_TASK_COLUMNS, 128 * cached_columns + 1, Y.view.n),
        COLUMN_ALIGNMENT
    )
    if X.view.n < MIN_ROWS_PER_THREAD * threads and panel_cache is None:
        job.task_columns = min(
            job.task_columns, round_up(ceil_divide(Y.view.n, TASKS_PER_THREAD * threads), COLUMN_ALIGNMENT)
        )
    job.task_columns = round_up(ceil_divide(Y.view.n, ceil_divide(Y.view.n, job.task_columns)), COLUMN_ALIGNMENT)
    job.block_rows = TILE_ROWS * (1 if job.task_columns <= cached_columns else MAX_TILES)
    task_count = ceil_divide(Y.view.n, job.task_columns)
    # Each row task packs the same panels again.
    cdef Py_ssize_t row_tasks = ceil_divide(TASKS_PER_THREAD * threads, task_count)
    while row_tasks * task_count % threads and task_count < 8 * threads:
        row_tasks += 1
    job.panel_cache, job.is_packed = NULL, bool(panel_cache)
    if panel_cache is not None and arithmetic_bytes:
        if not panel_cache:  # no two tasks may pack the same panels
            panel_cache.append(
                new_aligned(round_up(Y.view.n, COLUMN_ALIGNMENT) * (d + 1) * arithmetic_bytes, cnp.NPY_UINT8)
            )
            row_tasks = 1
        job.panel_cache = array_data(
            panel_cache[0], cnp.NPY_UINT8, round_up(Y.view.n, COLUMN_ALIGNMENT) * (d + 1) * arithmetic_bytes
        )
    job.task_rows = round_up(ceil_divide(X.view.n, row_tasks), TILE_ROWS)
    task_count *= ceil_divide(X.view.n, job.task_rows)

    job.scratch = Scratch(NULL, 0)
    job.x_buffer = reserve(&job.scratch, d * sizeof(double))
    job.y_buffer = reserve(&job.scratch, d * sizeof(double))
    job.block = reserve(&job.scratch, job.block_rows * d * arithmetic_bytes)
    job.block_norms = reserve(&job.scratch, job.block_rows * arithmetic_bytes)
    job.panels = reserve(&job.scratch, job.task_columns * d * arithmetic_bytes)
    job.panel_norms = reserve(&job.scratch, job.task_columns * arithmetic_bytes)
    allocate(&job.scratch, threads)
    with nogil:
        if arithmetic_bytes == 0:
            run_tasks(run_exact_task, &job, task_count, threads)
        else:
            run_tasks(run_float32_task if arithmetic_bytes == 4 else run_float64_task, &job, task_count, threads)
    free(job.scratch.memory)
    return not job.overflowed


ctypedef struct MirrorJob:
    void* values
    Py_ssize_t n
    Py_ssize_t first_row
    Py_ssize_t stop_row
    bint is_float32


cdef inline void mirror_rows(floating* values, Py_ssize_t n, Py_ssize_t row_start, Py_ssize_t row_stop) noexcept nogil:
    cdef Py_ssize_t column_start, i, j
    for column_start from 0 <= column_start < row_stop by MIRROR_BLOCK:
        for i in range(row_start, row_stop):
            for j in range(column_start, min(column_start + MIRROR_BLOCK, i)):
                values[i * n + j] = values[j * n + i]


cdef void mirror_band(void* context, Py_ssize_t band, int thread) noexcept nogil:
    cdef MirrorJob* job = <MirrorJob*>context
    cdef Py_ssize_t row_start = job.first_row + band * MIRROR_BLOCK
    if job.is_float32:
        mirror_rows(<float*>job.values, job.n, row_start, min(row_start + MIRROR_BLOCK, job.stop_row))
    else:
        mirror_rows(<double*>job.values, job.n, row_start, min(row_start + MIRROR_BLOCK, job.stop_row))


def mirror_triangle(cnp.ndarray out not None, Py_ssize_t start, Py_ssize_t stop, int threads):
    """Copy the upper triangle of `out` into the lower triangle of rows `start` to `stop`."""
    cdef Py_ssize_t n = len(out)
    cdef bint is_float32 = cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT32
    cdef void* values = array_data(out, cnp.NPY_FLOAT32 if is_float32 else cnp.NPY_FLOAT64, n * n)
    cdef MirrorJob job = MirrorJob(values, n, start, min(stop, n), is_float32)
    with nogil:
        run_tasks(mirror_band, &job, ceil_divide(job.stop_row - start, MIRROR_BLOCK), threads)
