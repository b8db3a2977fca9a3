"""The expectation step for Gaussian components: densities, shares and moments of a block while it is in cache.

After Dempster, Laird and Rubin, "Maximum likelihood from incomplete data via the EM algorithm" (1977). Input
that is not finite shows in the likelihood, so it needs no pass of its own.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, M_PI, log
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from sprylearn._kernels.common.linalg cimport add_multiple, dot, factorise, four_dots
from sprylearn._kernels.common.arrays cimport array_data, new_matrix, new_vector, owned_zeros
from sprylearn._kernels.common.matrix_view cimport Rows, RowsView
from sprylearn._kernels.mixture.log_density cimport (
    BLOCK, DIAGONAL, FULL, PITCH, SPHERICAL, TIED, Components, pack_whitener, score_block, share_out,
    transpose_block,
)
from sprylearn._kernels.mixture.weighted_moments cimport (
    BLEND, SPREAD, SQUARE, Active, add_products, deviate, find_active, set_aside,
)
from sprylearn._kernels.common.sample cimport count_parts
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport DOUBLE_LANES, Doubles, load, splat, square_root, store, where_less

cnp.import_array()

cdef enum:  # the outputs, as `_base.estimator.score_model` and `_base.stats.gaussians` number them
    SCORES = 0
    BEST = 1
    PROBABILITIES = 2
    LOG_DENSITY = 4
    LIKELIHOODS = 5

cdef enum:
    WORTH_QUEUEING = 20  # columns, from which a component's few rows in a block wait for more

# Below these, in logarithms, a share counts as 0.
cdef double NEGLIGIBLE_SHARE = 69  # 1e-30 of a row changes no sum
cdef double NEGLIGIBLE_LIKELIHOOD = 346  # less than the FLOOR of `forward_backward.pxd`

ctypedef struct Job:
    Components model
    RowsView X
    Py_ssize_t parts
    Scratch results  # for each part: the log-likelihood, and then the sums
    Scratch scratch
    Py_ssize_t x, spare, scores, queues, queued
    # To answer:
    int answer
    bint narrow
    void* out
    Py_ssize_t columns
    # To sum:
    const double* weights
    const double* given  # shares, or NULL
    const double* origins
    Py_ssize_t totals, sums, products, pairs, stride


cdef void score(const Job* job, int thread, Py_ssize_t length) noexcept nogil:
    score_block(
        &job.model, <const double*>part(&job.scratch, thread, job.x), length,
        <double*>part(&job.scratch, thread, job.spare), <double*>part(&job.scratch, thread, job.scores),
    )


cdef Py_ssize_t read_block(
    const Job* job, int thread, Py_ssize_t start, Py_ssize_t count, double* weights
) noexcept nogil:
    """Returns the length in whole vectors. The padding has no weight."""
    cdef Py_ssize_t length = round_up(count, DOUBLE_LANES), i
    transpose_block(&job.X, start, count, length, <double*>part(&job.scratch, thread, job.x))
    for i in range(count):
        weights[i] = 1 if job.weights == NULL else job.weights[start + i]
    for i in range(count, length):
        weights[i] = 0
    return length


cdef double share(
    double* scores, Py_ssize_t k, Py_ssize_t length, double cutoff, const double* weights, double* log_totals
) noexcept nogil:
    """Returns the block's log-likelihood."""
    share_out(scores, k, length, cutoff, weights, log_totals)
    return dot(weights, log_totals, length)


cdef double pick_best(const double* scores, Py_ssize_t k, Py_ssize_t count, int64_t* out) noexcept nogil:
    """Returns 0, or NaN if some row's best score is not finite."""
    cdef double labels[BLOCK]
    cdef double tops[BLOCK]
    cdef Doubles top, best, found
    cdef Py_ssize_t i, c
    cdef double check = 0
    for i from 0 <= i < count by DOUBLE_LANES:
        top, best = splat(<double>-INFINITY), splat(0.0)
        for c in range(k):
            found = load(scores + c * PITCH + i)
            best, top = where_less(top, found, splat(<double>c), best), where_less(top, found, found, top)
        store(&labels[i], best)
        store(&tops[i], top)
    for i in range(count):
        out[i] = <int64_t>labels[i]
        check += tops[i] - tops[i]
    return check


cdef void write_rows(
    const Job* job, Py_ssize_t start, Py_ssize_t count, const double* block, Py_ssize_t k
) noexcept nogil:
    cdef Py_ssize_t i, c
    for i in range(count):
        for c in range(k):
            if job.narrow:
                (<float*>job.out)[(start + i) * job.columns + c] = <float>block[c * PITCH + i]
            else:
                (<double*>job.out)[(start + i) * job.columns + c] = block[c * PITCH + i]


cdef inline Py_ssize_t first_row(const Job* job, Py_ssize_t index) noexcept nogil:
    return min(ceil_divide(job.X.n, BLOCK) * index // job.parts * BLOCK, job.X.n)


cdef void answer_rows(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t k = job.model.k, stop = first_row(job, index + 1), start, count, length
    cdef double* scores = <double*>part(&job.scratch, thread, job.scores)
    cdef double weights[BLOCK]
    cdef double log_totals[BLOCK]
    cdef double total = 0, cutoff = NEGLIGIBLE_LIKELIHOOD if job.answer == LIKELIHOODS else INFINITY
    for start from first_row(job, index) <= start < stop by BLOCK:
        count = min(stop - start, <Py_ssize_t>BLOCK)
        length = read_block(job, thread, start, count, weights)
        score(job, thread, length)
        if job.answer == BEST:
            total += pick_best(scores, k, count, <int64_t*>job.out + start)
            continue
        if job.answer == SCORES:
            write_rows(job, start, count, scores, k)
            total += pick_best(scores, k, count, <int64_t*>&log_totals[0])
            continue
        total += share(scores, k, length, cutoff, weights, log_totals)
        if job.answer == LOG_DENSITY:
            write_rows(job, start, count, log_totals, 1)
        else:
            write_rows(job, start, count, scores, k)
    (<double*>part(&job.results, index, 0))[0] = total


cdef void multiply_out(const double* block, Py_ssize_t d, Py_ssize_t length, double* out) noexcept nogil:
    add_products(block, d, length, out, square_stride(d))


cdef inline Py_ssize_t square_stride(Py_ssize_t d) noexcept nogil:
    return round_up(d + 1, 4)


cdef void empty_queue(const Job* job, int index, int thread, Py_ssize_t c) noexcept nogil:
    cdef Py_ssize_t d = job.model.d, i, j
    cdef Py_ssize_t* queued = <Py_ssize_t*>part(&job.scratch, thread, job.queued) + c
    cdef double* queue = <double*>part(&job.scratch, thread, job.queues) + c * job.stride * PITCH
    cdef Py_ssize_t length = round_up(queued[0], DOUBLE_LANES)
    if length:
        for j in range(d):
            for i in range(queued[0], length):
                queue[j * PITCH + i] = 0
        multiply_out(queue, d, length, <double*>part(&job.results, index, job.products) + c * job.stride * job.stride)
    queued[0] = 0


cdef void sum_block(const Job* job, int index, int thread, Py_ssize_t length, const double* weights) noexcept nogil:
    cdef Py_ssize_t k = job.model.k, d = job.model.d, c, i
    cdef const double* x = <const double*>part(&job.scratch, thread, job.x)
    cdef double* spare = <double*>part(&job.scratch, thread, job.spare)
    cdef double* scores = <double*>part(&job.scratch, thread, job.scores)
    cdef double* products = <double*>part(&job.results, index, job.products)
    cdef Py_ssize_t* queued = <Py_ssize_t*>part(&job.scratch, thread, job.queued)
    cdef double* shares
    cdef double* sums
    cdef double* queue
    cdef const double* origin
    cdef Active active
    cdef Doubles scale
    if job.model.kind == TIED:
        memset(spare, 0, d * PITCH * sizeof(double))
    for c in range(k):
        shares, origin = scores + c * PITCH, job.origins + c * d
        sums = <double*>part(&job.results, index, job.sums) + c * d
        (<double*>part(&job.results, index, job.totals))[c] += find_active(shares, length, &active)
        if active.rows == 0:
            continue
        if job.model.kind == TIED:
            deviate(BLEND, x, d, shares, &active, origin, sums, spare)
        elif job.model.kind != FULL:
            deviate(SQUARE, x, d, shares, &active, origin, sums, products + c * d)
        elif d < WORTH_QUEUEING or 2 * active.rows > BLOCK:
            deviate(SPREAD, x, d, shares, &active, origin, sums, spare)
            multiply_out(spare, d, active.vectors * DOUBLE_LANES, products + c * job.stride * job.stride)
        else:
            queue = <double*>part(&job.scratch, thread, job.queues) + c * job.stride * PITCH
            for i in range(length):
                if shares[i] > 0:
                    set_aside(x + i, d, shares[i], origin, sums, queue + queued[c])
                    queued[c] += 1
                    if queued[c] == BLOCK:
                        empty_queue(job, index, thread, c)
    if job.model.kind == TIED:
        # Over all components, a row's products are those of its blended deviation, plus those of the gaps
        # between the origins, weighted by the products of its shares. Neither part can cancel.
        for i from 0 <= i < length by DOUBLE_LANES:
            scale = where_less(splat(0.0), load(weights + i), splat(1.0) / square_root(load(weights + i)), splat(0.0))
            for c in range(d):
                store(spare + c * PITCH + i, load(<const double*>spare + c * PITCH + i) * scale)
            for c in range(k):
                store(scores + c * PITCH + i, load(<const double*>scores + c * PITCH + i) * scale)
        multiply_out(spare, d, length, products)
        multiply_out(scores, k, length, <double*>part(&job.results, index, job.pairs))


cdef void sum_rows(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t k = job.model.k, stop = first_row(job, index + 1), start, count, length, i, c
    cdef double* scores = <double*>part(&job.scratch, thread, job.scores)
    cdef double* total = <double*>part(&job.results, index, 0)
    cdef double weights[BLOCK]
    cdef double log_totals[BLOCK]
    memset(total, 0, job.results.thread_bytes)
    memset(part(&job.scratch, thread, job.spare), 0, job.scratch.thread_bytes - job.spare)
    for start from first_row(job, index) <= start < stop by BLOCK:
        count = min(stop - start, <Py_ssize_t>BLOCK)
        length = read_block(job, thread, start, count, weights)
        if job.given == NULL:
            score(job, thread, length)
            total[0] += share(scores, k, length, NEGLIGIBLE_SHARE, weights, log_totals)
        else:
            for i in range(length):
                for c in range(k):
                    scores[c * PITCH + i] = job.given[(start + min(i, count - 1)) * job.columns + c] * weights[i]
        sum_block(job, index, thread, length, weights)
    for c in range(k):
        empty_queue(job, index, thread, c)


cdef void add_parts(const Job* job, Py_ssize_t size) noexcept nogil:
    """Add the first `size` bytes of each part's results to the first's, in order."""
    cdef Py_ssize_t index
    for index in range(1, job.parts):
        add_multiple(<double*>part(&job.results, 0, 0), 1, <const double*>part(&job.results, index, 0), size // 8)


cdef cnp.ndarray copied(const Job* job, Py_ssize_t offset, Py_ssize_t rows, Py_ssize_t columns):
    cdef cnp.ndarray out = new_matrix(rows, columns, cnp.NPY_FLOAT64)
    memcpy(cnp.PyArray_DATA(out), part(&job.results, 0, offset), rows * columns * sizeof(double))
    return out


cdef cnp.ndarray symmetric(const Job* job, Py_ssize_t offset, Py_ssize_t count, Py_ssize_t d):
    """Whole matrices from the upper triangles of `multiply_out`."""
    cdef cnp.ndarray result = new_matrix(count * d, d, cnp.NPY_FLOAT64)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef const double* upper = <const double*>part(&job.results, 0, offset)
    cdef Py_ssize_t stride = square_stride(d), i, j
    for _ in range(count):
        for i in range(d):
            for j in range(i, d):
                out[i * d + j] = out[j * d + i] = upper[i * stride + j]
        out, upper = out + d * d, upper + stride * stride
    return result.reshape(count, d, d)


@cython.final
cdef class Gaussians:
    """Weighted Gaussians. A whitener is upper triangular, or just its diagonal or the one value on it."""

    cdef Components model
    cdef list owners
    cdef readonly Py_ssize_t k
    cdef readonly double work  # cycles for each value read

    def __init__(self, int kind, means, whiteners, weights):
        if not SPHERICAL <= kind <= FULL or means.ndim != 2 or means.size == 0:
            raise ValueError(f"means_ must be a non-empty matrix; got shape {means.shape} for covariance type {kind}.")
        cdef Py_ssize_t k = means.shape[0], d = means.shape[1], c, j
        cdef Py_ssize_t size = 1 if kind == SPHERICAL else d if kind == DIAGONAL else d * d
        cdef Py_ssize_t count = 1 if kind == TIED else k, packed = pack_whitener(
            NULL, d, NULL
        ) if kind >= TIED else size
        if whiteners.size != count * size or (weights is not None and weights.size != k):
            raise ValueError(f"The fitted precisions and weights do not match means_ of shape {means.shape}.")
        cdef const double* given = <const double*>array_data(whiteners, cnp.NPY_FLOAT64, count * size)
        cdef const double* shares = <const double*>array_data(weights, cnp.NPY_FLOAT64, k)
        cdef const double* centres = <const double*>array_data(means, cnp.NPY_FLOAT64, k * d)
        self.owners = []
        cdef double* constants = <double*>owned_zeros(self.owners, (k + (k + 1) * d + count * packed) * sizeof(double))
        cdef double* moved = constants + k
        cdef double* centre = moved + k * d
        cdef double* laid_out = centre + d
        cdef const double* whitener
        cdef Py_ssize_t step = 0 if kind == SPHERICAL else 1 if kind == DIAGONAL else d + 1, heaviest = 0
        for c in range(k):
            whitener = given + c % count * size
            constants[c] = (0 if shares == NULL else log(shares[c])) - d * log(2 * M_PI) / 2
            for j in range(d):
                constants[c] += log(whitener[j * step])
            if kind < TIED:
                memcpy(laid_out + c * size, whitener, size * sizeof(double))
            elif c < count:
                pack_whitener(whitener, d, laid_out + c * packed)
            if shares != NULL and shares[c] > shares[heaviest]:
                heaviest = c
        if kind == TIED:
            memcpy(centre, centres + heaviest * d, d * sizeof(double))
            for c in range(k):
                for j in range(d):
                    add_multiple(moved + c * d + j, centres[c * d + j] - centre[j], given + j * (d + 1), d - j)
        else:
            memcpy(moved, centres, k * d * sizeof(double))
        self.model = Components(kind, k, d, packed, moved, laid_out, constants, centre)
        self.k, self.work = k, 2 + k / 4.0 + (kind >= TIED) * count * d / 14.0

    cdef Job new_job(self, Rows rows) except *:
        cdef Job job
        if rows.view.d != self.model.d or rows.view.starts != NULL:
            raise ValueError(f"The fitted attributes are for {self.model.d} features, but X has {rows.view.d}.")
        memset(&job, 0, sizeof(Job))
        job.model, job.X, job.stride = self.model, rows.view, square_stride(self.model.d)
        reserve(&job.results, sizeof(double))
        job.x = reserve(&job.scratch, self.model.d * PITCH * sizeof(double))
        job.spare = reserve(&job.scratch, (self.model.kind >= TIED) * job.stride * PITCH * sizeof(double))
        job.scores = reserve(&job.scratch, square_stride(self.model.k) * PITCH * sizeof(double))
        return job

    cdef double row_work(self) noexcept:
        return self.model.d * self.work + 10 * self.k

    def answer(self, X, int answer, int threads):
        """The answer for `Rows` or a plain matrix, or None if some row has no finite score."""
        out, total = self.fill(X, answer, threads, None)
        return out if total == total else None

    cpdef tuple fill(self, X, int answer, int threads, cnp.ndarray out):
        """The answer, and a sum that is NaN if some row has no finite score. The rows of `out` may be padded.

        For probabilities, densities and likelihoods, the sum is the log-likelihood.
        """
        cdef Job job = self.new_job(X if type(X) is Rows else Rows(X))
        cdef Py_ssize_t n = job.X.n
        cdef int dtype = cnp.NPY_INT64 if answer == BEST else cnp.NPY_FLOAT32 if job.X.single else cnp.NPY_FLOAT64
        job.answer, job.columns = answer, 1 if answer == BEST or answer == LOG_DENSITY else self.model.k
        if out is not None:
            job.columns, dtype = max(job.columns, <Py_ssize_t>out.shape[1]), cnp.NPY_FLOAT64
        elif answer == BEST or answer == LOG_DENSITY:
            out = new_vector(n, dtype)
        else:
            out = new_matrix(n, job.columns, dtype)
        job.out, job.narrow = array_data(out, dtype, n * job.columns), dtype == cnp.NPY_FLOAT32
        job.parts = min(count_parts(n * self.row_work(), 1), ceil_divide(n, BLOCK))
        try:
            allocate(&job.results, job.parts)
            allocate(&job.scratch, threads)
            with nogil:
                run_tasks(answer_rows, &job, job.parts, threads)
                add_parts(&job, sizeof(double))
            return out, (<double*>part(&job.results, 0, 0))[0]
        finally:
            free(job.results.memory)
            free(job.scratch.memory)

    def sums(self, Rows X not None, weights, shares, origins, int threads):
        """The log-likelihood, and each component's weight, deviations from its origin, and their products.

        Each row is shared out as `shares` says, whose rows may be padded, or else by its scores. If tied, the
        last result weighs the products of the gaps between origins, which the pooled products still lack.
        """
        cdef Job job = self.new_job(X)
        cdef Py_ssize_t n = job.X.n, k = self.model.k, d = self.model.d, kind = self.model.kind
        cdef Py_ssize_t matrices = k if kind == FULL else 1, square = job.stride * job.stride
        job.columns = k if shares is None else max(k, <Py_ssize_t>shares.shape[1])
        job.weights = <const double*>array_data(weights, cnp.NPY_FLOAT64, n)
        job.given = <const double*>array_data(shares, cnp.NPY_FLOAT64, n * job.columns)
        job.origins = <const double*>array_data(origins, cnp.NPY_FLOAT64, k * d)
        job.totals = reserve(&job.results, k * sizeof(double))
        job.sums = reserve(&job.results, k * d * sizeof(double))
        job.products = reserve(&job.results, (k * d if kind < TIED else matrices * square) * sizeof(double))
        job.pairs = reserve(&job.results, (kind == TIED) * square_stride(k) * square_stride(k) * sizeof(double))
        job.queued = reserve(&job.scratch, k * sizeof(Py_ssize_t))
        job.queues = reserve(&job.scratch, (kind == FULL and d >= WORTH_QUEUEING) * k * job.stride * PITCH * 8)
        cdef Py_ssize_t size = job.results.thread_bytes
        job.parts = min(count_parts(2 * n * self.row_work(), size / 8.0), ceil_divide(n, BLOCK))
        try:
            allocate(&job.results, job.parts)
            allocate(&job.scratch, threads)
            with nogil:
                run_tasks(sum_rows, &job, job.parts, threads)
                add_parts(&job, size)
            return (
                (<double*>part(&job.results, 0, 0))[0], copied(&job, job.totals, k, 1), copied(&job, job.sums, k, d),
                copied(&job, job.products, k, d) if kind < TIED else symmetric(&job, job.products, matrices, d),
                symmetric(&job, job.pairs, 1, k)[0] if kind == TIED else 0,
            )
        finally:
            free(job.results.memory)
            free(job.scratch.memory)


cdef bint invert_root(const double* matrix, Py_ssize_t d, double* lower, double* out) noexcept nogil:
    """Write the transposed inverse of the Cholesky factor. Returns whether the matrix was positive definite."""
    cdef Py_ssize_t i, j, top
    cdef double known[4]
    memset(out, 0, d * d * sizeof(double))
    for i in range(d):
        if not matrix[i * d + i] > 0:
            return False
    memcpy(lower, matrix, d * d * sizeof(double))
    cdef bint sound = factorise(lower, d, d, 1e-16)
    for top in range(0, d, 4):  # four rows share each pass over the factor
        for i in range(top, d):
            four_dots(lower + i * d + top, out + top * d + top, d, d - top, i - top, known)
            for j in range(top, min(top + 4, i + 1)):
                out[j * d + i] = ((i == j) - known[j - top]) * lower[i * d + i]
    return sound


def whiten(cnp.ndarray covariances not None, least, double least_share):
    """The whitener of each matrix, and whether any had to be widened first, in place.

    That is if a column, given the others, varies by less than `least` plus `least_share` of its own variance.
    A share of 0 only tests.
    """
    cdef Py_ssize_t k = covariances.shape[0], d = covariances.shape[1], j
    cdef double* matrix = <double*>array_data(covariances, cnp.NPY_FLOAT64, k * d * d)
    cdef const double* floors = <const double*>array_data(least, cnp.NPY_FLOAT64, d)
    cdef cnp.ndarray whiteners = new_matrix(k * d, d, cnp.NPY_FLOAT64), spare = new_matrix(d, d, cnp.NPY_FLOAT64)
    cdef double* out = <double*>cnp.PyArray_DATA(whiteners)
    cdef double* lower = <double*>cnp.PyArray_DATA(spare)
    cdef bint sound, widened = False
    cdef double times
    for _ in range(k):
        times = 2
        with nogil:
            while True:
                sound = invert_root(matrix, d, lower, out)
                for j in range(d if sound else 0):
                    sound &= (floors[j] + least_share * matrix[j * d + j]) * dot(out + j * d, out + j * d, d) <= 1
                widened |= not sound
                if sound or least_share == 0 or times > 1e30:
                    break
                for j in range(d):
                    matrix[j * d + j] = max(matrix[j * d + j], 0.0) * (1 + times * least_share) + times * floors[j]
                times *= 10  # rounding may have left it below singular
        matrix, out = matrix + d * d, out + d * d
        PyErr_CheckSignals()
    return whiteners.reshape(k, d, d), widened
