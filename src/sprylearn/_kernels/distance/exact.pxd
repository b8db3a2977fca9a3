"""The exact distance of each metric, which resolves every near tie that faster arithmetic leaves open.

It uses direct differences in float64, without FMA. Whole groups of eight dimensions accumulate in eight partial
sums (stripes), which are added pairwise; the remaining dimensions follow in order. That is NumPy's summation order
for up to 128 terms, and every vector width gives the same bits.

Searches compare *reduced* distances, which omit a final monotone step such as the square root.
"""

from libc.math cimport INFINITY, pow, sqrt
from libc.stdint cimport int64_t
from sprylearn._kernels.common.matrix_view cimport (
    ANGULAR, CHEBYSHEV, EUCLIDEAN, HAMMING, MANHATTAN, MINKOWSKI, MetricView, RowsView,
)
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, first, greatest_lane, lane_sum, load, splat
from sprylearn._kernels.distance.tile cimport (
    ABSOLUTE_DIFFERENCES, MAX_DIFFERENCE, MISMATCHES, POWERS, PRODUCTS, SQUARES, Operation, step,
)

cdef enum:
    STRIPES = 8
    STRIPE_VECTORS = STRIPES // DOUBLE_LANES

# Two dense rows of d values, or rows i and j of two sparse matrices.
ctypedef struct DensePair:
    const double* x
    const double* y
    Py_ssize_t d

ctypedef struct SparsePair:
    const RowsView* X
    Py_ssize_t i
    const RowsView* Y
    Py_ssize_t j

ctypedef fused Pair:
    DensePair
    SparsePair


cdef inline double reduce_stripes(Operation operation, Doubles* stripes) noexcept nogil:
    """Combine the partial sums pairwise, or take their maximum for `MAX_DIFFERENCE`."""
    cdef double sums[STRIPE_VECTORS]
    cdef double max_difference = 0
    cdef int v, count = STRIPE_VECTORS
    if operation == MAX_DIFFERENCE:
        for v in range(count):
            max_difference = max(max_difference, first(greatest_lane(stripes[v])))
        return max_difference
    for v in range(count):
        sums[v] = first(lane_sum(stripes[v]))
    while count > 1:
        count //= 2
        for v in range(count):
            sums[v] = sums[2 * v] + sums[2 * v + 1]
    return sums[0]


cdef inline double accumulate_dense(Operation operation, DensePair pair, double p, double scale) noexcept nogil:
    cdef Doubles stripes[STRIPE_VECTORS]
    cdef Doubles total = splat(0.0), scales = splat(scale)
    cdef Py_ssize_t j = 0
    cdef int v
    if pair.d >= STRIPES:
        for v in range(STRIPE_VECTORS):
            stripes[v] = total
        while j + STRIPES <= pair.d:
            for v in range(STRIPE_VECTORS):
                stripes[v] = accumulate_scaled(operation, stripes[v], load(pair.x + j), load(pair.y + j), p, scales)
                j += DOUBLE_LANES
        total = splat(reduce_stripes(operation, stripes))
    while j < pair.d:
        total = accumulate_scaled(operation, total, splat(pair.x[j]), splat(pair.y[j]), p, scales)
        j += 1
    return first(total)


cdef inline double accumulate_sparse(Operation operation, SparsePair pair, double p, double scale) noexcept nogil:
    """Merge the two rows. Zeros add nothing, so the result has the same bits as `accumulate_dense`."""
    cdef double sums[STRIPES]
    cdef Doubles stripes[STRIPE_VECTORS]
    cdef double x, y, total = 0
    cdef int64_t a = pair.X.starts[pair.i], a_end = pair.X.starts[pair.i + 1]
    cdef int64_t b = pair.Y.starts[pair.j], b_end = pair.Y.starts[pair.j + 1]
    cdef Py_ssize_t d = pair.X.d, stop = d - d % STRIPES, column, a_column, b_column
    cdef double* accumulator
    cdef int v, stage
    for v in range(STRIPES):
        sums[v] = 0
    for stage in range(2):
        while True:
            a_column = pair.X.columns[a] if a < a_end else d
            b_column = pair.Y.columns[b] if b < b_end else d
            column = min(a_column, b_column)
            if column >= stop:
                break
            x = (<const double*>pair.X.values)[a] if a_column == column else 0
            y = (<const double*>pair.Y.values)[b] if b_column == column else 0
            a += a_column == column
            b += b_column == column
            accumulator = &total if stage else &sums[column % STRIPES]
            accumulator[0] = first(
                accumulate_scaled(operation, splat(accumulator[0]), splat(x), splat(y), p, splat(scale))
            )
        if stage == 0:
            for v in range(STRIPE_VECTORS):
                stripes[v] = load(&sums[v * DOUBLE_LANES])
            total = reduce_stripes(operation, stripes)
            stop = d
    return total


cdef inline Doubles accumulate_scaled(
    Operation operation, Doubles total, Doubles x, Doubles y, double p, Doubles scale
) noexcept nogil:
    if operation == POWERS:
        return step(POWERS, total, (x - y) / scale, splat(0.0), p)
    return step(operation, total, x, y, p)


cdef inline double total_of(Operation operation, Pair pair, double p=2, double scale=1) noexcept nogil:
    """Accumulate `operation` over all dimensions. `POWERS` first divides the differences by `scale`."""
    if Pair is DensePair:
        return accumulate_dense(operation, pair, p, scale)
    else:
        return accumulate_sparse(operation, pair, p, scale)


cdef inline bint is_well_scaled(double total) noexcept nogil:
    """Whether a sum of powers is far from overflow, and from terms lost to underflow."""
    return 1e-280 < total < 1e300


cdef inline double minkowski_distance(Pair pair, double p) noexcept nogil:
    """Return the distance for any `p`, rescaling by the largest difference if the powers overflow or underflow."""
    cdef double total, scale = 1
    cdef int attempt
    for attempt in range(2):
        total = total_of(POWERS, pair, p, scale)
        if attempt or is_well_scaled(total):
            break
        scale = total_of(MAX_DIFFERENCE, pair)
        if scale == 0 or scale == INFINITY:
            return scale
    return scale * (sqrt(total) if p == 2 else pow(total, 1 / p))


cdef inline double angular_distance(Pair pair) noexcept nogil:
    """1 - cos for unit or zero rows: relatively accurate near 0, and exactly 1 for disjoint rows."""
    cdef double half_squared_distance = 0.5 * total_of(SQUARES, pair)
    return half_squared_distance if half_squared_distance < 0.25 else min(1 - total_of(PRODUCTS, pair), 2.0)


cdef inline double compute_reduced_distance(MetricView metric, Pair pair) noexcept nogil:
    if metric.kind == ANGULAR:
        return angular_distance(pair)
    if metric.kind == MANHATTAN:
        return total_of(ABSOLUTE_DIFFERENCES, pair)
    if metric.kind == CHEBYSHEV:
        return total_of(MAX_DIFFERENCE, pair)
    if metric.kind == MINKOWSKI:
        return minkowski_distance(pair, metric.p)
    if metric.kind == HAMMING:
        return total_of(MISMATCHES, pair)
    return total_of(SQUARES, pair)


cdef inline double reduced_to_distance(MetricView metric, double reduced, Py_ssize_t d) noexcept nogil:
    if metric.kind == EUCLIDEAN:
        return sqrt(reduced)
    return reduced / d if metric.kind == HAMMING else reduced


cdef inline double distance_to_reduced(MetricView metric, double distance, Py_ssize_t d) noexcept nogil:
    """Return an upper bound on the reduced distances that correspond to at most `distance`."""
    if metric.kind == EUCLIDEAN:
        return distance * distance * (1 + 1e-15)
    return distance * d * (1 + 1e-15) if metric.kind == HAMMING else distance


cdef inline double compute_distance(MetricView metric, Pair pair, Py_ssize_t d) noexcept nogil:
    """Return the distance, also where its square is outside the range of float64."""
    cdef double reduced = compute_reduced_distance(metric, pair)
    if metric.kind == EUCLIDEAN and not is_well_scaled(reduced):
        return minkowski_distance(pair, 2)
    return reduced_to_distance(metric, reduced, d)
