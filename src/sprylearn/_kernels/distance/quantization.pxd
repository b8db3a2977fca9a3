from libc.math cimport sqrt
from libc.stdint cimport int16_t, int32_t, uint64_t
from libc.string cimport memcpy
from sprylearn._kernels.common.matrix_view cimport ANGULAR, HAMMING, MetricView
from sprylearn._kernels.common.simd cimport (
    DOUBLE_LANES, FLOAT_LANES, Doubles, Ints, absolute, first, greatest_lane, lane_sum, load, load_first, maximum,
    minimum, multiply_add, splat, store_converted,
)
from sprylearn._kernels.common.vector_math cimport round_to_integer
from sprylearn._kernels.distance.tile cimport MAX_DIFFERENCE, PANEL, PRODUCTS, Operation, pack_point, tile

ctypedef struct GridView:
    MetricView metric
    Operation operation  # what the tile computes on the codes
    Py_ssize_t d
    Py_ssize_t words  # pairs of 16-bit codes in a row
    const double* origin  # padded with zeros to whole vectors
    double scale  # grid steps for each unit of the data
    double radius  # in steps
    double stretch  # a distance of 1 in the metric is at most this long on the grid

cdef class Grid:
    """A quantization grid for `rows`, whose radius is `headroom` times that of a sample of them."""
    cdef GridView view
    cdef object origin

ctypedef struct QuantizedRow:
    int32_t half_norm  # |codes|^2 / 2, rounded down, where the tile takes products; else 0
    bint is_clipped  # the codes give lower bounds only
    double error  # the quantization error, in grid steps


cdef inline Py_ssize_t get_code_bytes(const GridView* grid) noexcept nogil:
    """Return the size of a buffer for `encode_row`, which writes whole vectors."""
    return 4 * grid.words + 2 * DOUBLE_LANES


cdef inline Doubles to_grid_coordinates(
    const GridView* grid, const double* x, Py_ssize_t j, double sign
) noexcept nogil:
    cdef Doubles values = load(x + j) if j + DOUBLE_LANES <= grid.d else load_first(x + j, grid.d - j)
    values = (values - load(grid.origin + j)) * splat(sign * grid.scale)
    return minimum(maximum(values, splat(-grid.radius)), splat(grid.radius))


cdef inline QuantizedRow encode_row(const GridView* grid, const double* x, double sign, int32_t* words) noexcept nogil:
    """Quantize the row `sign * x` into `words`."""
    if grid.metric.kind == HAMMING:
        return encode_hashes(grid, x, words)
    if grid.operation == PRODUCTS:
        return encode_in_ball(grid, x, sign, words)
    return encode_in_box(grid, x, words)


cdef inline QuantizedRow encode_in_ball(
    const GridView* grid, const double* x, double sign, int32_t* words
) noexcept nogil:
    cdef Doubles exact, rounded, norm, rounded_norm, error
    cdef double shrink = 1, squared_norm
    cdef Py_ssize_t j
    cdef bint is_clipped = False
    while True:
        norm = rounded_norm = error = splat(0.0)
        for j from 0 <= j < grid.d by DOUBLE_LANES:
            exact = to_grid_coordinates(grid, x, j, sign) * splat(shrink)
            rounded = round_to_integer(exact)
            store_converted(<int16_t*>words + j, rounded)
            norm = multiply_add(exact, exact, norm)
            rounded_norm = multiply_add(rounded, rounded, rounded_norm)
            error = multiply_add(exact - rounded, exact - rounded, error)
        squared_norm = first(lane_sum(norm))
        if is_clipped or squared_norm < grid.radius * grid.radius:
            break
        is_clipped, shrink = True, grid.radius / sqrt(squared_norm)
    if grid.metric.kind == ANGULAR and is_zero(x, grid.d):
        is_clipped = True  # a zero row is defined as orthogonal to all rows, so its codes underestimate distances
    return QuantizedRow(<int32_t>first(lane_sum(rounded_norm)) >> 1, is_clipped, sqrt(first(lane_sum(error))) + 1e-6)


cdef inline QuantizedRow encode_in_box(const GridView* grid, const double* x, int32_t* words) noexcept nogil:
    cdef Doubles exact, extent = splat(0.0), error = splat(0.0)
    cdef Py_ssize_t j
    for j from 0 <= j < grid.d by DOUBLE_LANES:
        exact = to_grid_coordinates(grid, x, j, 1)
        store_converted(<int16_t*>words + j, round_to_integer(exact))
        extent = maximum(extent, absolute(exact))
        error = error + absolute(exact - round_to_integer(exact))
    return QuantizedRow(
        0, first(greatest_lane(extent)) == grid.radius,
        (0.5 if grid.operation == MAX_DIFFERENCE else first(lane_sum(error))) + 1e-6,
    )


cdef inline QuantizedRow encode_hashes(const GridView* grid, const double* x, int32_t* words) noexcept nogil:
    """Hash each value. Equal values get equal codes, so the codes never overcount mismatches."""
    cdef double value
    cdef uint64_t bits = 0
    cdef int16_t code
    cdef Py_ssize_t j
    for j in range(2 * grid.words):
        value = x[j] + 0.0 if j < grid.d else 0  # adding 0 turns -0 into 0
        memcpy(&bits, &value, 8)
        code = <int16_t>(((bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ULL) >> 48)
        memcpy(<int16_t*>words + j, &code, 2)
    return QuantizedRow(0, True, 0)


cdef inline bint is_zero(const double* x, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(d):
        if x[j] != 0:
            return False
    return True


cdef inline Py_ssize_t get_panel_size(const GridView* grid) noexcept nogil:
    """Return the words in a panel of codes: one line of half norms, then one line for each pair of dimensions."""
    return (1 + grid.words) * PANEL


cdef inline QuantizedRow encode_into_panels(
    const GridView* grid, const double* x, int32_t* panels, Py_ssize_t index, int32_t* buffer
) noexcept nogil:
    """Encode a row negated, so that adding products to its half norm yields a squared distance."""
    cdef QuantizedRow quantized = encode_row(grid, x, -1, buffer)
    cdef int32_t* panel = panels + index // PANEL * get_panel_size(grid)
    panel[index % PANEL] = quantized.half_norm
    pack_point(<const int32_t*>buffer, grid.words, panel + PANEL, index % PANEL)
    return quantized


cdef inline void score_tile(
    Operation operation, int row_count, const int32_t** rows, const int32_t* panel, Py_ssize_t words, Ints* scores
) noexcept nogil:
    """Score rows of codes against a panel. A row's scores rise with the distance between the codes."""
    cdef int r
    for r in range(row_count):
        scores[2 * r] = load(panel)
        scores[2 * r + 1] = load(panel + FLOAT_LANES)
    tile(operation, row_count, rows, panel + PANEL, words, <int32_t>0, scores)
    if operation == MAX_DIFFERENCE:
        for r in range(2 * row_count):
            scores[r] = maximum(scores[r] >> 16, (scores[r] << 16) >> 16)


cdef inline double score_to_length(const GridView* grid, int32_t score, int32_t half_norm) noexcept nogil:
    """Return an upper bound, in grid steps, on the distance between two quantized rows with this `score`."""
    return sqrt(2 * (<double>score + half_norm + 1)) if grid.operation == PRODUCTS else score


cdef inline int32_t length_to_score_bound(const GridView* grid, double length, int32_t half_norm) noexcept nogil:
    """Return a strict upper bound on the score of quantized rows that are at most `length` grid steps apart."""
    cdef double bound = 0.5 * length * length - half_norm if grid.operation == PRODUCTS else length
    return <int32_t>min(bound + 2, 2147483647.0)


cdef inline double reduced_to_length(const GridView* grid, double reduced) noexcept nogil:
    """Convert a reduced distance to an upper bound on the distance in grid steps."""
    return grid.stretch * (sqrt(reduced) if grid.metric.kind <= ANGULAR else reduced)
