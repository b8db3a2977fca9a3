"""The scores (x - origin) @ coefficients' + intercepts of a block of dense or sparse rows."""

from sprylearn._kernels.common.linalg cimport dot_fetching
from sprylearn._kernels.common.matrix_view cimport RowsView, fetch_row
from sprylearn._kernels.common.gemm cimport Strides
from sprylearn._kernels.common.parallel cimport round_up
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, Doubles, load, load_first, multiply_add, prefetch, splat, store,
)

cdef enum:
    BLOCK_ROWS = 32  # maximum rows per block
    MAX_SCALAR_COLUMNS = 6  # columns, up to which summing the lanes costs more than vectors save

# Each kernel compiles `multiply` once, and passes it in.
ctypedef void (*MatmulFunction)(
    double* out, const double* start, const double* left, const double* right, Strides by, Py_ssize_t rows,
    Py_ssize_t columns, Py_ssize_t depth,
) noexcept nogil

ctypedef struct AffineView:
    Py_ssize_t k
    Py_ssize_t stride  # of a row of scores
    const double* coefficients  # k x d
    const double* packed  # their padded transpose, or NULL
    const double* intercepts  # padded if there is a transpose
    const double* origin  # or NULL. Sparse rows ignore it.
    double threshold  # unless it is NaN, a value counts as 1 above it, or else 0


cdef inline Py_ssize_t get_score_stride(Py_ssize_t k) noexcept nogil:
    return 1 if k == 1 else round_up(k, DOUBLE_LANES)


cdef inline Py_ssize_t get_block_rows(const RowsView* X) noexcept nogil:
    return BLOCK_ROWS if X.d <= 64 or X.starts != NULL else BLOCK_ROWS // 2


cdef inline double binarize(double x, double threshold) noexcept nogil:
    """Binarize x unless `threshold` is NaN. A non-finite x gives NaN, so that the caller detects it."""
    return x if threshold != threshold else (1.0 if x > threshold else 0.0) + (x - x)


cdef inline void subtract_origin(const double* x, const double* origin, Py_ssize_t d, double* out) noexcept nogil:
    """Write x - origin, and zeros to the end of the last vector."""
    cdef Py_ssize_t j, vector_end = d - d % DOUBLE_LANES
    for j from 0 <= j < vector_end by DOUBLE_LANES:
        store(out + j, load(x + j) - load(origin + j))
    if vector_end < d:
        store(
            out + vector_end,
            load_first(x + vector_end, d - vector_end) - load_first(origin + vector_end, d - vector_end),
        )


cdef inline void score_sparse(const AffineView* model, const RowsView* X, Py_ssize_t i, double* out) noexcept nogil:
    cdef const double* values = <const double*>X.values
    cdef double total, threshold = model.threshold
    cdef Doubles totals
    cdef Py_ssize_t c, j
    if model.packed == NULL:
        for c in range(model.k):
            total = 0
            for j in range(X.starts[i], X.starts[i + 1]):
                total += binarize(values[j], threshold) * model.coefficients[c * X.d + X.columns[j]]
            out[c] = total + model.intercepts[c]
        return
    for c from 0 <= c < model.k by DOUBLE_LANES:
        totals = load(model.intercepts + c)
        for j in range(X.starts[i], X.starts[i + 1]):
            totals = multiply_add(
                splat(binarize(values[j], threshold)), load(model.packed + X.columns[j] * model.stride + c), totals
            )
        store(out + c, totals)


cdef inline void score_block(
    const AffineView* model, const RowsView* X, Py_ssize_t start, Py_ssize_t count, double* block, double* scores,
    MatmulFunction multiply_matrices,
) noexcept nogil:
    """Write the scores of a block. With an origin, leave the centered dense rows in `block`, padded to vectors."""
    cdef Py_ssize_t d = X.d, step = round_up(d, DOUBLE_LANES), item_size = 4 if X.single else 8, i, j
    cdef const double* row
    cdef const double* rows = block
    cdef const char* prefetch_address
    cdef double coefficient, threshold = model.threshold
    if X.starts != NULL:
        for i in range(count):
            score_sparse(model, X, start + i, scores + i * model.stride)
        return
    if not X.single and model.origin == NULL and threshold != threshold:
        rows, step = <const double*>X.values + start * d, d
        if model.k == 1 and d <= MAX_SCALAR_COLUMNS:
            for i in range(count):
                scores[i] = model.intercepts[0]
            for j in range(d):
                coefficient = model.coefficients[j]
                for i in range(count):
                    scores[i] += coefficient * rows[i * d + j]
            return
    for i in range(count):
        row = fetch_row(X, start + i, block + i * step)
        prefetch_address = <const char*>X.values + (start + i + count) * d * item_size
        if model.origin != NULL:
            subtract_origin(row, model.origin, d, block + i * step)
        elif threshold == threshold:
            for j in range(d):
                block[i * step + j] = binarize(row[j], threshold)
        if model.packed == NULL:
            for j in range(model.k):
                scores[i * model.stride + j] = (
                    dot_fetching(rows + i * step, model.coefficients + j * d, d, prefetch_address) + model.intercepts[j]
                )
        else:
            for j in range(0, d * item_size, 64):
                prefetch(prefetch_address + j)
    if model.packed != NULL:
        multiply_matrices(
            scores, model.intercepts, rows, model.packed, Strides(model.stride, 0, step, 1, model.stride), count,
            model.k, d,
        )
