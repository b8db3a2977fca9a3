"""Kernel values in float64, for a strip of points against a panel of others.

The panel has one point per SIMD lane, and the strip's rows are read in place, so only the smaller side is
ever packed. Dense rows go through the distance tile. A wide sparse panel holds only the columns that it uses.
"""

from libc.math cimport M_LOG2E
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset
from sprylearn._kernels.common.linalg cimport dot, four_dots
from sprylearn._kernels.distance.exact cimport DensePair, SparsePair, total_of
from sprylearn._kernels.common.matrix_view cimport RowsView
from sprylearn._kernels.distance.tile cimport FUSED_PRODUCTS, FUSED_SQUARES, SQUARES, Operation, pack_point, tile
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, TILE_ROWS, Doubles, absolute, keep_bits, load, maximum, multiply_add, splat, store,
)
from sprylearn._kernels.common.row_operations cimport row_dot, shifted_row, sparse_square

cdef enum:
    PANEL_WIDTH = 2 * DOUBLE_LANES  # points in a panel
    VECTORS_PER_BATCH = 6  # vectors whose long chains of arithmetic are interleaved
    FEATURES_PER_BLOCK = 2048 // PANEL_WIDTH  # dimensions summed at a time, which keeps that part of a panel in L1
    MAX_PACKED_COLUMNS = 1024  # of a sparse panel
    # Values that may be written past the end of a strip.
    STRIP_PADDING = TILE_ROWS * PANEL_WIDTH + VECTORS_PER_BATCH * DOUBLE_LANES

cdef enum KernelType:
    LINEAR
    POLY
    RBF
    DIRECT_RBF  # by differences, for points so far from the origin that the expanded square would cancel
    SIGMOID
    PRECOMPUTED

# A value is the kernel type's function of scale * (product or square) + offset + by_norm * (|x|^2 + |y|^2).
ctypedef struct Kernel:
    KernelType kind
    int degree
    double scale, offset, norm_scale

ctypedef struct Points:
    const RowsView* rows  # dense ones are float64
    const double* squared_norms

ctypedef struct Panel:
    const RowsView* rows
    int64_t ids[PANEL_WIDTH]
    double squared_norms[PANEL_WIDTH]
    double* values  # dimension by dimension
    int32_t* column_slots  # of each column in a wide sparse panel, or NULL. Slot 0 holds zeros.


cdef inline Kernel convert_kernel(object kernel) except *:
    """Convert an object with the attributes `name`, `gamma`, `coef0`, `degree` and `direct`."""
    cdef double gamma = kernel.gamma
    if kernel.name == "rbf" and kernel.direct:
        return Kernel(DIRECT_RBF, 0, -M_LOG2E * gamma, 0, 0)
    if kernel.name == "rbf":
        return Kernel(RBF, 0, 2 * M_LOG2E * gamma, 0, -M_LOG2E * gamma)
    if kernel.name == "poly":
        return Kernel(POLY, kernel.degree, gamma, kernel.coef0, 0)
    if kernel.name == "sigmoid":
        return Kernel(SIGMOID, 0, gamma, kernel.coef0, 0)
    if kernel.name == "linear":
        return Kernel(LINEAR, 0, 1, 0, 0)
    return Kernel(PRECOMPUTED, 0, 1, 0, 0)


cdef inline bint is_packed(const Kernel* kernel, const RowsView* rows) noexcept nogil:
    """Return whether a panel of these rows stores all their columns."""
    return kernel.kind != PRECOMPUTED and (rows.starts == NULL or rows.d <= MAX_PACKED_COLUMNS)


cdef inline double get_mean_row_size(const RowsView* rows) noexcept nogil:
    return rows.d if rows.starts == NULL else (rows.starts[rows.n] - rows.starts[0] + 1.0) / (rows.n + 1.0)


cdef inline double estimate_value_cost(const Kernel* kernel, const RowsView* rows) noexcept nogil:
    """Estimate the cycles for one kernel value."""
    if kernel.kind == PRECOMPUTED:
        return 3
    if rows.starts == NULL:
        return 2.5 + rows.d / 7.0
    return 3.5 + get_mean_row_size(rows) * (
        8 if kernel.kind == DIRECT_RBF else 0.25 if is_packed(kernel, rows) else 0.5
    )


cdef inline Py_ssize_t get_strip_size(const Kernel* kernel, const RowsView* rows) noexcept nogil:
    """Return the number of rows that stay in L2 across panels. A wide sparse panel is repacked for each strip."""
    if not is_packed(kernel, rows):
        return 384
    return 24 * min(max(<Py_ssize_t>(1200 / get_mean_row_size(rows)), 2), 6)


cdef inline Py_ssize_t get_panel_size(const Kernel* kernel, const RowsView* rows) noexcept nogil:
    """Return the maximum number of values in a panel of these rows."""
    cdef Py_ssize_t i, max_row_size = 0
    if is_packed(kernel, rows):
        return rows.d * PANEL_WIDTH
    if rows.starts == NULL:
        return 0
    for i in range(rows.n):
        max_row_size = max(max_row_size, rows.starts[i + 1] - rows.starts[i])
    return (1 + min(rows.d, max_row_size * PANEL_WIDTH)) * PANEL_WIDTH


cdef inline void exp2_batch(Doubles* x) noexcept nogil:
    """2**x for a batch, to a few units in the last place, and 0 below -1022.5 or for NaN. No x may exceed 1023.

    The polynomial is Chebyshev's for (2**r - 1) / r on [-1/2, 1/2]. Unlike `vector_math`, this uses FMA.
    """
    cdef double[10] terms = [
        7.070977866508139e-09, 1.0205905413765595e-07, 1.3215451633221434e-06, 1.5252672924850737e-05,
        0.00015403530424776529, 0.0013333558200794592, 0.009618129107618665, 0.05550410866465167,
        0.24022650695910075, 0.6931471805599462,
    ]
    cdef Doubles rounder = splat(1.5 * 2.0 ** 52 + 1023)
    cdef Doubles biased_exponent[VECTORS_PER_BATCH]
    cdef Doubles series[VECTORS_PER_BATCH]
    cdef int v, term
    for v in range(VECTORS_PER_BATCH):
        x[v] = maximum(x[v], splat(-1023.0))
        biased_exponent[v] = x[v] + rounder
        x[v] = x[v] - (biased_exponent[v] - rounder)
        series[v] = splat(terms[0])
    for term in range(1, 10):
        for v in range(VECTORS_PER_BATCH):
            series[v] = multiply_add(series[v], x[v], splat(terms[term]))
    for v in range(VECTORS_PER_BATCH):
        x[v] = multiply_add(series[v], x[v], splat(1.0)) * (biased_exponent[v] << 52)


cdef inline void apply_kernel_batch(KernelType kind, int degree, double* values) noexcept nogil:
    cdef Doubles x[VECTORS_PER_BATCH]
    cdef Doubles y[VECTORS_PER_BATCH]
    cdef Doubles one = splat(1.0)
    cdef int v
    for v in range(VECTORS_PER_BATCH):
        x[v] = load(values + v * DOUBLE_LANES)
        y[v] = one if kind == POLY else x[v] if kind == RBF else absolute(x[v]) * splat(-2 * M_LOG2E)
    if kind == POLY:
        while degree:
            for v in range(VECTORS_PER_BATCH):
                if degree & 1:
                    y[v] = y[v] * x[v]
                x[v] = x[v] * x[v]
            degree >>= 1
    else:
        exp2_batch(y)
    for v in range(VECTORS_PER_BATCH):
        if kind == SIGMOID:
            y[v] = ((one - y[v]) / (one + y[v])) | keep_bits(x[v], splat(-0.0))
        store(values + v * DOUBLE_LANES, y[v])


cdef inline void apply_kernel_function(const Kernel* kernel, double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, step = VECTORS_PER_BATCH * DOUBLE_LANES
    memset(values + count, 0, VECTORS_PER_BATCH * DOUBLE_LANES * sizeof(double))
    if kernel.kind == RBF or kernel.kind == DIRECT_RBF:
        for i from 0 <= i < count by step:
            apply_kernel_batch(RBF, 0, values + i)
    elif kernel.kind == POLY:
        for i from 0 <= i < count by step:
            apply_kernel_batch(POLY, kernel.degree, values + i)
    elif kernel.kind == SIGMOID:
        for i from 0 <= i < count by step:
            apply_kernel_batch(SIGMOID, 0, values + i)


cdef inline void load_panel(
    const Kernel* kernel, Panel* panel, const RowsView* rows, const int64_t* ids, Py_ssize_t count,
    const double* origin, double* buffer,
) noexcept nogil:
    """Load up to PANEL_WIDTH points. Unused lanes repeat the last point."""
    cdef const double* row
    cdef Py_ssize_t lane, offset, i
    cdef bint packed = is_packed(kernel, rows)
    panel.rows = rows
    if packed and rows.starts != NULL:
        memset(panel.values, 0, rows.d * PANEL_WIDTH * sizeof(double))
    for lane in range(PANEL_WIDTH):
        i = panel.ids[lane] = ids[min(lane, count - 1)]
        if rows.starts != NULL:
            panel.squared_norms[lane] = sparse_square(rows, i)
            if packed:
                for offset in range(rows.starts[i], rows.starts[i + 1]):
                    panel.values[rows.columns[offset] * PANEL_WIDTH + lane] = (<const double*>rows.values)[offset]
        elif packed:
            row = shifted_row(rows, i, origin, buffer)
            pack_point(row, rows.d, panel.values, lane)
            panel.squared_norms[lane] = dot(row, row, rows.d)


cdef inline void pack_sparse_panel(Panel* panel) noexcept nogil:
    """Pack a wide sparse panel. Its `column_slots` must be all 0, as `clear_sparse_panel` leaves them."""
    cdef const RowsView* rows = panel.rows
    cdef Py_ssize_t lane, offset, used = 1
    cdef int32_t* slot
    if panel.column_slots == NULL:
        return
    memset(panel.values, 0, PANEL_WIDTH * sizeof(double))
    for lane in range(PANEL_WIDTH):
        for offset in range(rows.starts[panel.ids[lane]], rows.starts[panel.ids[lane] + 1]):
            slot = panel.column_slots + rows.columns[offset]
            if slot[0] == 0:
                memset(panel.values + used * PANEL_WIDTH, 0, PANEL_WIDTH * sizeof(double))
                slot[0] = used
                used += 1
            panel.values[<Py_ssize_t>slot[0] * PANEL_WIDTH + lane] = (<const double*>rows.values)[offset]


cdef inline void clear_sparse_panel(Panel* panel) noexcept nogil:
    cdef const RowsView* rows = panel.rows
    cdef Py_ssize_t lane, offset
    if panel.column_slots != NULL:
        for lane in range(PANEL_WIDTH):
            for offset in range(rows.starts[panel.ids[lane]], rows.starts[panel.ids[lane] + 1]):
                panel.column_slots[rows.columns[offset]] = 0


cdef inline void write_arguments(
    Kernel kernel, const Panel* panel, double squared_norm, const Doubles* totals, double* out
) noexcept nogil:
    cdef Doubles constant_term
    cdef int v
    for v in range(2):
        constant_term = splat(squared_norm) + load(&panel.squared_norms[v * DOUBLE_LANES])
        constant_term = multiply_add(constant_term, splat(kernel.norm_scale), splat(kernel.offset))
        store(out + v * DOUBLE_LANES, multiply_add(totals[v], splat(kernel.scale), constant_term))


cdef inline void compute_dense_arguments(
    Operation operation, bint is_blocked, Kernel kernel, const Points* points, const int64_t* ids, Py_ssize_t count,
    const Panel* panel, double* out,
) noexcept nogil:
    cdef Doubles totals[2 * TILE_ROWS]
    cdef const double* rows[TILE_ROWS]
    cdef double squared_norm
    cdef Py_ssize_t start, tile_start, r, d = points.rows.d
    for start from 0 <= start < d by FEATURES_PER_BLOCK:
        for tile_start from 0 <= tile_start < count by TILE_ROWS:
            for r in range(TILE_ROWS):
                rows[r] = <const double*>points.rows.values + ids[min(tile_start + r, count - 1)] * d + start
            for r in range(2 * TILE_ROWS):
                totals[r] = load(
                    out + tile_start * PANEL_WIDTH + r * DOUBLE_LANES
                ) if is_blocked and start else splat(0.0)
            tile(
                operation, TILE_ROWS, rows, <const double*>panel.values + start * PANEL_WIDTH,
                min(d - start, <Py_ssize_t>FEATURES_PER_BLOCK), 0.0, &totals[0],
            )
            if is_blocked and start + FEATURES_PER_BLOCK < d:
                for r in range(2 * TILE_ROWS):
                    store(out + tile_start * PANEL_WIDTH + r * DOUBLE_LANES, totals[r])
            else:
                for r in range(TILE_ROWS):
                    squared_norm = points.squared_norms[ids[min(tile_start + r, count - 1)]]
                    write_arguments(kernel, panel, squared_norm, &totals[2 * r], out + (tile_start + r) * PANEL_WIDTH)


cdef inline void add_entry(
    bint packed, const RowsView* rows, Py_ssize_t offset, const Panel* panel, Doubles* totals
) noexcept nogil:
    cdef Py_ssize_t slot = rows.columns[offset] if packed else panel.column_slots[rows.columns[offset]]
    cdef const double* column = panel.values + slot * PANEL_WIDTH
    cdef Doubles x = splat((<const double*>rows.values)[offset])
    totals[0] = multiply_add(x, load(column), totals[0])
    totals[1] = multiply_add(x, load(column + DOUBLE_LANES), totals[1])


cdef inline void compute_sparse_arguments(
    bint packed, Kernel kernel, Points points, const int64_t* ids, Py_ssize_t count, Panel panel, double* out
) noexcept nogil:
    cdef Doubles totals[4]
    cdef RowsView rows = points.rows[0]
    cdef Py_ssize_t r, offset, stop
    for r in range(count):
        offset, stop = rows.starts[ids[r]], rows.starts[ids[r] + 1]
        totals[0] = totals[1] = totals[2] = totals[3] = splat(0.0)
        while offset + 1 < stop:
            add_entry(packed, &rows, offset, &panel, &totals[0])
            add_entry(packed, &rows, offset + 1, &panel, &totals[2])
            offset += 2
        if offset < stop:
            add_entry(packed, &rows, offset, &panel, &totals[0])
        totals[0], totals[1] = totals[0] + totals[2], totals[1] + totals[3]
        write_arguments(kernel, &panel, points.squared_norms[ids[r]], totals, out + r * PANEL_WIDTH)


cdef inline double get_precomputed_value(const RowsView* matrix, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    if matrix.single:
        return (<const float*>matrix.values)[i * matrix.d + j]
    return (<const double*>matrix.values)[i * matrix.d + j]


cdef inline void fill_values(
    const Kernel* kernel, const Points* points, const int64_t* ids, Py_ssize_t count, const Panel* panel, double* out
) noexcept nogil:
    """Write K(ids[r], the panel's lane) to out[r * WIDTH + lane]."""
    cdef Py_ssize_t r, lane
    cdef SparsePair pair
    if kernel.kind == PRECOMPUTED:
        for lane in range(PANEL_WIDTH):
            for r in range(count):
                out[r * PANEL_WIDTH + lane] = get_precomputed_value(panel.rows, panel.ids[lane], ids[r])
    elif points.rows.starts != NULL and kernel.kind == DIRECT_RBF:
        for r in range(count):
            for lane in range(PANEL_WIDTH):
                pair = SparsePair(points.rows, ids[r], panel.rows, panel.ids[lane])
                out[r * PANEL_WIDTH + lane] = kernel.scale * total_of(SQUARES, pair)
    elif panel.column_slots != NULL:
        compute_sparse_arguments(False, kernel[0], points[0], ids, count, panel[0], out)
    elif points.rows.starts != NULL:
        compute_sparse_arguments(True, kernel[0], points[0], ids, count, panel[0], out)
    elif kernel.kind == DIRECT_RBF:
        compute_dense_arguments(FUSED_SQUARES, True, kernel[0], points, ids, count, panel, out)
    elif points.rows.d > FEATURES_PER_BLOCK:
        compute_dense_arguments(FUSED_PRODUCTS, True, kernel[0], points, ids, count, panel, out)
    else:
        compute_dense_arguments(FUSED_PRODUCTS, False, kernel[0], points, ids, count, panel, out)
    apply_kernel_function(kernel, out, count * PANEL_WIDTH)


ctypedef void (*FillFunction)(
    const Kernel*, const Points*, const int64_t*, Py_ssize_t, const Panel*, double*
) noexcept nogil


cdef inline void compute_panel_values(
    const Kernel* kernel, const Points* points, const int64_t* ids, Py_ssize_t count, const Panel* panel, double* out
) noexcept nogil:
    """Call the one copy of `fill_values`. Inlined into a large function, its tile would lose registers."""
    cdef volatile FillFunction fill = fill_values
    fill(kernel, points, ids, count, panel, out)


cdef inline void compute_point_values(
    const Kernel* kernel, const Points* points, Py_ssize_t start, Py_ssize_t count, const double* x, double* out
) noexcept nogil:
    """Compute the kernel values of one dense point against consecutive points, vectorized over the features."""
    cdef Py_ssize_t r, d = points.rows.d
    cdef const double* rows = <const double*>points.rows.values + start * d
    cdef const double* squared_norms = points.squared_norms + start
    cdef double squared_norm = dot(x, x, d)
    cdef Kernel local_kernel = kernel[0]
    if local_kernel.kind == DIRECT_RBF:
        for r in range(count):
            out[r] = total_of(SQUARES, DensePair(x, rows + r * d, d))
    elif points.rows.starts != NULL:
        for r in range(count):
            out[r] = row_dot(points.rows, start + r, x, NULL)
    else:
        for r in range(0, count, 4):
            four_dots(x, rows + r * d, d, count - r, d, out + r)
    for r in range(count):
        out[r] = local_kernel.scale * out[r] + (
            local_kernel.norm_scale * (squared_norm + squared_norms[r]) + local_kernel.offset
        )
    apply_kernel_function(kernel, out, count)
