"""Quantize the rows to 16-bit codes once, for all seeding and assignment steps (see `distance/quantization.pyx`)."""

from libc.stdlib cimport free
from libc.string cimport memcpy
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport new_vector
from sprylearn._kernels.common.matrix_view cimport Metric, Rows, RowsView, fetch_row
from sprylearn._kernels.common.parallel cimport Scratch, allocate, ceil_divide, part, reserve, run_tasks
from sprylearn._kernels.distance.quantization cimport QuantizedRow, encode_in_ball, get_code_bytes

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 1024
    OVERRUN_ROWS = 4  # `encode_in_ball` writes whole vectors, so up to this many rows past its own

ctypedef struct EncodingJob:
    const RowsView* rows
    CodesView codes
    double* errors
    Scratch scratch
    Py_ssize_t row_buffer, code_buffer


cdef void encode_chunk(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef EncodingJob* job = <EncodingJob*>context
    cdef CodesView codes = job.codes
    cdef RowsView rows = job.rows[0]
    cdef double* buffer = <double*>part(&job.scratch, thread, job.row_buffer)
    cdef int32_t* code_buffer = <int32_t*>part(&job.scratch, thread, job.code_buffer)
    cdef int32_t* words
    cdef Py_ssize_t i, stop = min((chunk + 1) * CHUNK_ROWS, rows.n)
    cdef double error = 0
    cdef QuantizedRow quantized
    for i in range(chunk * CHUNK_ROWS, stop):
        words = codes.words + i * codes.grid.words
        quantized = encode_in_ball(
            &codes.grid, fetch_row(&rows, i, buffer), 1, words if i < stop - OVERRUN_ROWS else code_buffer
        )
        if i >= stop - OVERRUN_ROWS:
            memcpy(words, code_buffer, 4 * codes.grid.words)
        codes.half_norms[i] = ~quantized.half_norm if quantized.is_clipped else quantized.half_norm
        error = max(error, quantized.error)
    job.errors[chunk] = error


def encode_rows(Rows rows not None, Metric metric not None, int threads):
    """Return the codes of dense rows, for Euclidean or cosine distances, as an opaque tuple for other kernels."""
    cdef Grid grid = Grid(rows, metric, 1.5)
    cdef Py_ssize_t n = rows.view.n
    parts = grid, new_vector(n * grid.view.words, cnp.NPY_INT32), new_vector(n, cnp.NPY_INT32)
    cdef vector[double] errors
    errors.resize(ceil_divide(n, CHUNK_ROWS))
    cdef EncodingJob job = EncodingJob(&rows.view, view_codes(parts + (0.0,)), errors.data(), Scratch(NULL, 0), 0, 0)
    job.row_buffer = reserve(&job.scratch, rows.view.d * sizeof(double))
    job.code_buffer = reserve(&job.scratch, get_code_bytes(&grid.view))
    allocate(&job.scratch, threads)
    with nogil:
        run_tasks(encode_chunk, &job, errors.size(), threads)
    free(job.scratch.memory)
    for error in errors:
        job.codes.error = max(job.codes.error, error)
    return parts + (job.codes.error,)
