"""The hidden states of sequences under a Markov chain: likelihoods, posteriors, expected counts and best paths.

Threads take whole sequences. The recursions are in `forward_backward.pxd` and `log_domain.pxd`.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, log
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memset
from sprylearn._kernels.common.linalg cimport add_multiple
from sprylearn._kernels.common.arrays cimport array_data, new_matrix, new_vector, owned_zeros
from sprylearn._kernels.hmm.log_domain cimport log_backward, log_forward, trace_back
from sprylearn._kernels.hmm.forward_backward cimport CHUNK, backward, forward, log_likelihood
from sprylearn._kernels.hmm.trellis cimport Trellis
from sprylearn._kernels.common.gemm cimport Strides, product_panel
from sprylearn._kernels.common.sample cimport count_parts
from sprylearn._kernels.common.parallel cimport Scratch, allocate, part, reserve, round_up, run_tasks
from sprylearn._kernels.common.simd cimport DOUBLE_LANES

cnp.import_array()

cdef enum:  # the tasks, as `hmm._sequences` numbers them
    LIKELIHOOD, POSTERIORS, COUNTS, PATH

ctypedef struct Job:
    Trellis trellis
    int task
    bint in_logs
    bint mixes  # every transition is likely enough for the forward pass to vouch for itself
    const int64_t* spans
    Py_ssize_t sequences, parts
    double* likelihoods
    int64_t* path
    Scratch results, scratch


cdef void count_transitions(
    const Trellis* trellis, double* out, const double* left, const double* right, Py_ssize_t depth
) noexcept nogil:
    cdef Py_ssize_t stride = trellis.stride, whole = stride - stride % (2 * DOUBLE_LANES), j
    cdef Strides by = Strides(stride, stride, 1, stride, stride)
    for j from 0 <= j < whole by 2 * DOUBLE_LANES:
        product_panel(4, 2, out + j, <const double*>out + j, left, right + j, by, round_up(trellis.k, 4), depth, NULL)
    if whole < stride:
        j = whole
        product_panel(4, 1, out + j, <const double*>out + j, left, right + j, by, round_up(trellis.k, 4), depth, NULL)


cdef inline double run_scaled(
    int vectors, const Job* job, Py_ssize_t start, Py_ssize_t stop, double* spare, double* counts
) except? -1 nogil:
    cdef Trellis trellis = job.trellis
    cdef double greatest
    forward(vectors, &trellis, start, stop)
    cdef double total = log_likelihood(trellis.scales + start, stop - start, &greatest)
    if job.task == LIKELIHOOD and job.mixes and greatest < 1e60:
        return total
    return total + backward(vectors, &trellis, start, stop, spare, counts, count_transitions)


cdef inline double run_viterbi(Py_ssize_t stride, const Job* job, Py_ssize_t start, Py_ssize_t stop) except? -1 nogil:
    cdef Trellis trellis = job.trellis
    trellis.stride = stride  # a constant one unrolls the loops over a row
    cdef double total = log_forward(False, &trellis, start, stop)
    if total > -INFINITY:
        trace_back(&trellis, start, stop, job.path)
    return total


cdef double run_sequence(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, double* spare, double* counts
) except? -1 nogil:
    cdef Trellis trellis = job.trellis
    cdef double total
    if not job.in_logs:
        if trellis.stride == DOUBLE_LANES:
            return run_scaled(1, job, start, stop, spare, counts)
        if trellis.stride == 2 * DOUBLE_LANES:
            return run_scaled(2, job, start, stop, spare, counts)
        return run_scaled(0, job, start, stop, spare, counts)
    if job.task == PATH:
        if trellis.stride == DOUBLE_LANES:
            return run_viterbi(DOUBLE_LANES, job, start, stop)
        return run_viterbi(trellis.stride, job, start, stop)
    total = log_forward(True, &trellis, start, stop)
    if job.task != LIKELIHOOD and total > -INFINITY:
        log_backward(&trellis, start, stop, spare, counts)
    return total


cdef int run_part(const Job* job, Py_ssize_t index, int thread) except -1 nogil:
    """A part's results are the expected transitions, and then the expected first states."""
    cdef Py_ssize_t stride = job.trellis.stride, size = job.trellis.k * stride, s
    cdef double* totals = <double*>part(&job.results, index, 0)
    cdef double* spare = <double*>part(&job.scratch, thread, 0)
    cdef double* counts = spare + (2 * CHUNK + 2) * stride
    memset(totals, 0, job.results.thread_bytes)
    memset(spare, 0, job.scratch.thread_bytes)
    for s in range(index * job.sequences // job.parts, (index + 1) * job.sequences // job.parts):
        job.likelihoods[s] = run_sequence(
            job, job.spans[2 * s], job.spans[2 * s + 1], spare, counts if job.task == COUNTS else NULL
        )
        if job.task == COUNTS and job.likelihoods[s] > -INFINITY:
            add_multiple(totals, 1, counts, size)
            add_multiple(totals + size, 1, job.trellis.lattice + job.spans[2 * s] * stride, stride)
    return 0


cdef void run_task(void* job, Py_ssize_t index, int thread) noexcept nogil:
    run_part(<const Job*>job, index, thread)


def row_length(Py_ssize_t k):
    """Of the table and the lattice, for k states."""
    return round_up(k, DOUBLE_LANES)


cdef lay_out(Job* job, list owners, start, transitions):
    cdef Py_ssize_t k = len(start), stride = round_up(k, DOUBLE_LANES), i, j
    cdef const double* first = <const double*>array_data(start, cnp.NPY_FLOAT64, k)
    cdef const double* given = <const double*>array_data(transitions, cnp.NPY_FLOAT64, k * k)
    cdef double* onward = <double*>owned_zeros(owners, 2 * (stride + 1) * stride * sizeof(double))
    cdef double* back = onward + stride * stride
    cdef double* begin = back + stride * stride
    cdef double* padding = begin + stride
    job.mixes = True
    for i in range(2 * (stride + 1) * stride if job.in_logs else 0):
        onward[i] = -INFINITY
    for i in range(k):
        begin[i], padding[i] = log(first[i]) if job.in_logs else first[i], 0
        for j in range(k):
            onward[i * stride + j] = back[j * stride + i] = log(given[i * k + j]) if job.in_logs else given[i * k + j]
            job.mixes &= given[i * k + j] > 1e-60
    job.trellis.k, job.trellis.stride, job.trellis.start, job.trellis.padding = k, stride, begin, padding
    job.trellis.onward, job.trellis.back = onward, back


cdef check_codes(const int64_t* codes, Py_ssize_t count, Py_ssize_t symbol_count):
    cdef Py_ssize_t index
    cdef int64_t sign_bits = 0
    for index in range(count):
        sign_bits |= codes[index] | (symbol_count - 1 - codes[index])
    if sign_bits < 0:
        raise ValueError(f"Symbols must be between 0 and {symbol_count - 1}.")


def run(int task, start, transitions, table, codes, bint in_logs, spans, lattice, scales, path, int threads):
    """Each span's log-probability, and for COUNTS the expected transitions, with the first states as a last row.

    `table` holds emissions of at most 1, or any if `in_logs`, and `codes` must be among its rows. Unless `in_logs`,
    a span whose result is in doubt gets NaN and is not counted. Posteriors are left in the `lattice`.
    """
    cdef Job job
    cdef list owners = []
    job.task, job.in_logs, job.sequences = task, in_logs, len(spans)
    lay_out(&job, owners, start, transitions)
    cdef Py_ssize_t k = job.trellis.k, stride = job.trellis.stride, n = len(lattice), steps = 0, index, i, j
    cdef Py_ssize_t symbol_count = len(table)
    cdef cnp.ndarray likelihoods = new_vector(job.sequences, cnp.NPY_FLOAT64)
    job.likelihoods = <double*>cnp.PyArray_DATA(likelihoods)
    job.spans = <const int64_t*>array_data(spans, cnp.NPY_INT64, 2 * job.sequences)
    job.path = <int64_t*>array_data(path, cnp.NPY_INT64, n)
    job.trellis.table = <const double*>array_data(table, cnp.NPY_FLOAT64, (n if codes is None else len(table)) * stride)
    job.trellis.codes = <const int64_t*>array_data(codes, cnp.NPY_INT64, n)
    job.trellis.lattice = <double*>array_data(lattice, cnp.NPY_FLOAT64, n * stride)
    job.trellis.scales = <double*>array_data(scales, cnp.NPY_FLOAT64, n)
    for i in range(job.sequences):
        if not 0 <= job.spans[2 * i] < job.spans[2 * i + 1] <= n:
            raise ValueError(f"Sequence {i} is empty or lies outside the {n} rows.")
        if codes is not None:
            check_codes(job.trellis.codes + job.spans[2 * i], job.spans[2 * i + 1] - job.spans[2 * i], symbol_count)
        steps += job.spans[2 * i + 1] - job.spans[2 * i]
    job.parts = min(count_parts(steps * (60.0 + k * k / 2), k * stride), job.sequences)
    job.trellis.pauses = 0
    while job.parts == 1 and (job.trellis.pauses + 1.0) * (k * k + 100) < 2e7:
        job.trellis.pauses = 2 * job.trellis.pauses + 1
    job.results, job.scratch = Scratch(NULL, 0), Scratch(NULL, 0)
    reserve(&job.results, (task == COUNTS) * (k + 1) * stride * sizeof(double))
    reserve(&job.scratch, (2 * CHUNK + 2 + (task == COUNTS) * round_up(k, 4)) * stride * sizeof(double))
    cdef cnp.ndarray result = new_matrix(k + 1 if task == COUNTS else 0, k, cnp.NPY_FLOAT64)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef double* totals
    try:
        allocate(&job.results, job.parts)
        allocate(&job.scratch, threads)
        with nogil:
            if job.parts == 1:
                run_part(&job, 0, 0)
            else:
                run_tasks(run_task, &job, job.parts, threads)
        if task == COUNTS:
            totals = <double*>part(&job.results, 0, 0)
            for index in range(1, job.parts):
                add_multiple(totals, 1, <const double*>part(&job.results, index, 0), (k + 1) * stride)
            for i in range(k + 1):
                for j in range(k):
                    out[i * k + j] = totals[i * stride + j]
                    if i < k and not in_logs:
                        out[i * k + j] *= job.trellis.onward[i * stride + j]
        return likelihoods, result
    finally:
        free(job.results.memory)
        free(job.scratch.memory)


def tally(cnp.ndarray lattice not None, codes, Py_ssize_t symbols):
    """For each symbol, the sum of the rows of the lattice that have it."""
    cdef Py_ssize_t n = lattice.shape[0], stride = lattice.shape[1], t
    cdef const double* rows = <const double*>array_data(lattice, cnp.NPY_FLOAT64, n * stride)
    cdef const int64_t* at = <const int64_t*>array_data(codes, cnp.NPY_INT64, n)
    check_codes(at, n, symbols)
    cdef cnp.ndarray result = new_matrix(symbols, stride, cnp.NPY_FLOAT64)
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    with nogil:
        memset(out, 0, symbols * stride * sizeof(double))
        for t in range(n):
            add_multiple(out + at[t] * stride, 1, rows + t * stride, stride)
    return result
