"""Small matrix products on operands that stay where they are: out = start + left @ right.

The register tile of `distance/tile.pxd`, with strides in place of packed panels, since these operands are
in cache and are used too few times to repay packing. `left` may have any strides, so it can be a
transpose. The rows of `right` and `out` are padded to whole vectors. Each entry is summed in the order of
depth, so its bits do not depend on how a product is cut up.
"""

from cython cimport floating
from sprylearn._kernels.distance.tile cimport FUSED_PRODUCTS, step
from sprylearn._kernels.common.simd cimport Vec, lanes, load, prefetch, splat, store

ctypedef struct Strides:
    Py_ssize_t out
    Py_ssize_t start  # 0 repeats one row
    Py_ssize_t left_row
    Py_ssize_t left_depth
    Py_ssize_t right

# Memory to fetch meanwhile, `pace` bytes for each step of depth.
ctypedef struct Ahead:
    const char* place
    Py_ssize_t pace


cdef inline void product_tile(
    int height, int vectors, floating* out, const floating* start, const floating* left, const floating* right,
    Strides by, Py_ssize_t depth, Ahead* ahead,
) noexcept nogil:
    cdef Vec[floating] held[12]
    cdef Vec[floating] row[3]
    cdef Vec[floating] x
    cdef int r, v, width = lanes(right)
    cdef const char* place = NULL
    if ahead != NULL:
        place = ahead.place
    for r in range(height):
        for v in range(vectors):
            held[r * vectors + v] = splat(<floating>0) if start == NULL else load(start + r * by.start + v * width)
    for _ in range(depth):
        for v in range(vectors):
            row[v] = load(right + v * width)
        for r in range(height):
            x = splat(left[r * by.left_row])
            for v in range(vectors):
                held[r * vectors + v] = step(FUSED_PRODUCTS, held[r * vectors + v], x, row[v], <floating>0)
        left += by.left_depth
        right += by.right
        if ahead != NULL:
            prefetch(place)
            place += ahead.pace
    for r in range(height):
        for v in range(vectors):
            store(out + r * by.out + v * width, held[r * vectors + v])
    if ahead != NULL:
        ahead.place = place


cdef inline void product_panel(
    int height, int vectors, floating* out, const floating* start, const floating* left, const floating* right,
    Strides by, Py_ssize_t rows, Py_ssize_t depth, Ahead* ahead,
) noexcept nogil:
    cdef Py_ssize_t i = 0
    cdef const floating* first
    while i < rows:
        first = start if start == NULL else start + i * by.start
        if i + height <= rows:
            product_tile(height, vectors, out + i * by.out, first, left + i * by.left_row, right, by, depth, ahead)
            i += height
        elif height > 4 and i + 4 <= rows:
            product_tile(4, vectors, out + i * by.out, first, left + i * by.left_row, right, by, depth, ahead)
            i += 4
        else:
            product_tile(1, vectors, out + i * by.out, first, left + i * by.left_row, right, by, depth, ahead)
            i += 1


cdef inline void multiply(
    floating* out, const floating* start, const floating* left, const floating* right, Strides by,
    Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth, Ahead* ahead,
) noexcept nogil:
    """`start` may be `out`, or NULL for zeros. This is long: a kernel calls it from one place."""
    cdef Py_ssize_t j = 0, width = lanes(right), remaining
    cdef const floating* first
    while j < columns:
        remaining = (columns - j + width - 1) // width
        first = start if start == NULL else start + j
        if remaining == 1:
            product_panel(8, 1, out + j, first, left, right + j, by, rows, depth, ahead)
            j += width
        elif remaining == 2 or remaining == 4:  # a lone vector would leave the multipliers waiting
            product_panel(4, 2, out + j, first, left, right + j, by, rows, depth, ahead)
            j += 2 * width
        else:
            product_panel(4, 3, out + j, first, left, right + j, by, rows, depth, ahead)
            j += 3 * width
