"""(X - mean) @ matrix' + added for dense rows, in the precision of the result, with no centred copy of X.

A block of rows is centred into cache and multiplied by packed panels while the next is being fetched (Goto and van
de Geijn, "Anatomy of high-performance matrix multiplication", 2008).
"""

cimport numpy as cnp
from cython cimport floating
from libc.stdlib cimport free
from libc.string cimport memcpy
from sprylearn._kernels.common.arrays cimport array_data, owned_zeros
from sprylearn._kernels.common.matrix_view cimport Rows, RowsView
from sprylearn._kernels.common.gemm cimport Ahead, Strides, product_panel
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport VECTOR_BYTES, Vec, first, lane_sum, lanes, load, splat, store

cnp.import_array()

cdef enum:
    HEIGHT = 48  # rows of a block, at most
    DEPTH = 256  # and its columns
    PITCH = 272

ctypedef struct Job:
    RowsView X
    Py_ssize_t k, stride, height, task_rows
    const void* origin  # the mean in the precision of the result
    const void* shifts  # for each output: `added`, and what that rounding leaves
    const void* panels
    void* out
    bint narrow, failed
    Scratch scratch


cdef inline Py_ssize_t panel_vectors(Py_ssize_t left) noexcept nogil:
    """Of the vectors that are left. A lone one would leave the multipliers waiting."""
    return 2 if left == 4 else min(left, <Py_ssize_t>3)


cdef inline void centre(
    const RowsView* X, Py_ssize_t at, const floating* origin, Py_ssize_t count, floating* out
) noexcept nogil:
    cdef Py_ssize_t j
    if X.single:
        for j in range(count):
            out[j] = (<const float*>X.values)[at + j] - origin[j]
    elif sizeof(floating) == 8:
        for j in range(count):
            out[j] = <floating>(<const double*>X.values)[at + j] - origin[j]


cdef inline void multiply_block(
    const Job* job, floating* scores, const floating* block, Py_ssize_t rows, Py_ssize_t left, Py_ssize_t depth,
    Ahead* ahead,
) noexcept nogil:
    cdef Py_ssize_t width = lanes(block), c = 0, vectors
    cdef const floating* start
    cdef const floating* panel
    cdef Strides by
    while c < job.stride:
        vectors = panel_vectors((job.stride - c) // width)
        start, panel = scores + c, <const floating*>job.panels + c * job.X.d + left * vectors * width
        by = Strides(job.stride, job.stride, PITCH, 1, vectors * width)
        if left == 0:
            start, by.start = <const floating*>job.shifts + c, 0
        if vectors == 3:
            product_panel(4, 3, scores + c, start, block, panel, by, rows, depth, &ahead[0])
        elif vectors == 2:
            product_panel(6, 2, scores + c, start, block, panel, by, rows, depth, &ahead[0])
        else:
            product_panel(8, 1, scores + c, start, block, panel, by, rows, depth, &ahead[0])
        c += vectors * width


cdef inline void project_rows(Job* job, Py_ssize_t start, Py_ssize_t stop, floating* block) noexcept nogil:
    cdef Py_ssize_t d = job.X.d, k = job.k, item = 4 if job.X.single else 8, rows, left, depth, i, c
    cdef Py_ssize_t width = lanes(<const floating*>block)
    cdef floating* scores = block + HEIGHT * PITCH
    cdef floating* out = <floating*>job.out
    cdef Vec[floating] found, check = splat(<floating>0)
    cdef Ahead ahead
    ahead.pace = 12 * width * item // job.stride + 1
    while start < stop:
        rows = min(job.height, stop - start)
        ahead.place = <const char*>job.X.values + (start + rows) * d * item
        for left from 0 <= left < d by DEPTH:
            depth = min(d - left, <Py_ssize_t>DEPTH)
            for i in range(rows):
                centre(&job.X, (start + i) * d + left, <const floating*>job.origin + left, depth, block + i * PITCH)
            multiply_block(job, scores, <const floating*>block, rows, left, depth, &ahead)
        for i in range(rows):
            for c from 0 <= c < k by width:
                found = load(<const floating*>scores + i * job.stride + c)
                check = check + (found - found)
                if (start + i) * k + c + width <= stop * k:  # what spills over is overwritten by the next rows
                    store(out + (start + i) * k + c, found)
                else:
                    memcpy(out + (start + i) * k + c, scores + i * job.stride + c, min(k - c, width) * sizeof(floating))
        start += rows
    if first(lane_sum(check)) != 0:
        job.failed = True


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t start = task * job.task_rows, stop = min(start + job.task_rows, job.X.n)
    if job.narrow:
        project_rows(job, start, stop, <float*>part(&job.scratch, thread, 0))
    else:
        project_rows(job, start, stop, <double*>part(&job.scratch, thread, 0))


cdef inline void pack(
    Job* job, const double* matrix, const double* mean, const double* added, floating* panels
) noexcept nogil:
    cdef Py_ssize_t d = job.X.d, width = lanes(<const floating*>panels), first_column = 0, columns, c, j
    cdef floating* shifts = panels + job.stride * d
    cdef floating* origin = shifts + job.stride
    cdef double shift
    for j in range(d):
        origin[j] = <floating>mean[j]
    while first_column < job.k:
        columns = width * panel_vectors((job.stride - first_column) // width)
        for c in range(first_column, min(first_column + columns, job.k)):
            shift = 0 if added == NULL else added[c]
            for j in range(d):
                panels[first_column * d + j * columns + c - first_column] = <floating>matrix[c * d + j]
                if sizeof(floating) == 4:
                    shift += (origin[j] - mean[j]) * matrix[c * d + j]
            shifts[c] = <floating>shift
        first_column += columns
    job.panels, job.shifts, job.origin = panels, shifts, origin


def project(Rows X not None, mean, matrix, added, cnp.ndarray out not None, int threads):
    """Fill `out`, which may be float32 if X is, and return whether all of it is finite."""
    cdef Job job
    cdef Py_ssize_t n = X.view.n, d = X.view.d, k = len(matrix)
    if k == 0 or d == 0 or matrix.shape != (k, d) or mean.shape != (d,) or X.is_sparse:
        raise ValueError(f"The fitted shapes {matrix.shape} and {mean.shape} do not match {d} dense features.")
    cdef const double* given = <const double*>array_data(matrix, cnp.NPY_FLOAT64, k * d)
    cdef const double* middle = <const double*>array_data(mean, cnp.NPY_FLOAT64, d)
    cdef const double* extra = <const double*>array_data(added, cnp.NPY_FLOAT64, k)
    job.X, job.k, job.failed, job.narrow = X.view, k, False, X.view.single and cnp.PyArray_ITEMSIZE(out) == 4
    job.out = array_data(out, cnp.NPY_FLOAT32 if job.narrow else cnp.NPY_FLOAT64, n * k)
    cdef Py_ssize_t item = 4 if job.narrow else 8
    cdef list owners = []
    job.stride, job.height = round_up(k, VECTOR_BYTES // item), HEIGHT if k * item > 256 else HEIGHT // 2
    job.task_rows = round_up(ceil_divide(n, 8 * threads), job.height)
    cdef void* panels = owned_zeros(owners, ((job.stride + 1) * d + job.stride) * item)
    job.scratch = Scratch(NULL, 0)
    reserve(&job.scratch, HEIGHT * (PITCH + job.stride) * item)
    allocate(&job.scratch, threads)
    with nogil:
        if job.narrow:
            pack(&job, given, middle, extra, <float*>panels)
        else:
            pack(&job, given, middle, extra, <double*>panels)
        run_tasks(run_task, &job, ceil_divide(n, job.task_rows), threads)
    free(job.scratch.memory)
    return not job.failed
