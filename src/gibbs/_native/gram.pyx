# kernels: gram
"""Threaded passes over a float64 matrix of any strides: predictions, cross-products and a checksum.

These reduce over rows into a matrix, which the per-sample driver cannot do. Rows are cut into pieces that
depend on the matrix's shape alone, so the result has the same bits on any number of threads.
"""

import numpy as np

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint64_t

from gibbs._core cimport current_isa, run_tasks


cdef extern from "gram/gram.h" nogil:
    enum:
        GIBBS_GRAM_TILE
        GIBBS_GRAM_PAD

    ctypedef struct gibbs_matrix:
        const double* data
        int64_t columns, padded, row_step, column_step
        const double* centre

    void (*gibbs_predict[4])(const gibbs_matrix*, int64_t, int64_t, const double*, double, double*, double*)
    void (*gibbs_gram[4])(
        const gibbs_matrix*, int64_t, int64_t, const double*, const double**, int64_t, double*, double*
    )
    void (*gibbs_checksum[4])(const double*, int64_t, uint64_t, uint64_t, uint64_t*)


cdef enum:
    PIECE_VALUES = 1 << 16  # less than this is not worth a thread
    MOST_PIECES = 16


cdef struct Pass:
    gibbs_matrix x
    int64_t n, pieces, count
    const double* factors  # the coefficients, or the weights
    const double** vectors
    double constant
    uint64_t position, position_step
    uint64_t totals[MOST_PIECES]
    double* out[MOST_PIECES]
    double* scratch[MOST_PIECES]


cdef int64_t count_pieces(int64_t values) noexcept:
    return max(1, min(MOST_PIECES, values // PIECE_VALUES))


cdef inline int64_t first_row(Pass* job, int64_t piece) noexcept nogil:
    return job.n * piece // job.pieces


cdef object aligned_zeros(double** starts, Py_ssize_t rows, Py_ssize_t length):
    """Rows that each start on a cache line, given a length that is a multiple of 8."""
    flat = np.zeros(rows * length + 8)
    cdef double[::1] view = flat
    cdef Py_ssize_t row, skip = (64 - <size_t>&view[0] % 64) % 64 // 8
    for row in range(rows):
        starts[row] = &view[skip + row * length]
    return flat[skip:skip + rows * length].reshape(rows, length)


cdef object describe(Pass* job, const double[:, :] x, centre):
    """Fill in the matrix and its pieces, and return the padded centre that it points to."""
    if x.shape[0] == 0 or x.shape[1] == 0:
        raise ValueError("the matrix is empty")
    padded = np.zeros((x.shape[1] + GIBBS_GRAM_PAD - 1) // GIBBS_GRAM_PAD * GIBBS_GRAM_PAD)
    padded[:x.shape[1]] = centre
    cdef double[::1] view = padded
    job.x.data, job.x.columns, job.x.padded, job.x.centre = &x[0, 0], x.shape[1], view.shape[0], &view[0]
    job.x.row_step, job.x.column_step = x.strides[0] // 8, x.strides[1] // 8
    job.n, job.pieces = x.shape[0], count_pieces(x.shape[0] * x.shape[1])
    return padded


cdef void predict_piece(void* context, int64_t k, int thread) noexcept nogil:
    cdef Pass* job = <Pass*>context
    gibbs_predict[current_isa()](
        &job.x, first_row(job, k), first_row(job, k + 1), job.factors, job.constant, job.out[0],
        job.scratch[k],
    )


def predict(const double[:, :] x, centre, coef, double constant):
    """Return ``constant + (x - centre) @ coef``."""
    cdef Pass job
    _centre = describe(&job, x, centre)
    _scratch = aligned_zeros(job.scratch, job.pieces, GIBBS_GRAM_TILE * job.x.padded)
    padded, result = np.zeros(job.x.padded), np.empty(job.n)
    padded[:job.x.columns] = coef
    cdef double[::1] w = padded, out = result
    job.factors, job.constant, job.out[0] = &w[0], constant, &out[0]
    with nogil:
        run_tasks(predict_piece, &job, job.pieces)
    return result


cdef void gram_piece(void* context, int64_t k, int thread) noexcept nogil:
    cdef Pass* job = <Pass*>context
    gibbs_gram[current_isa()](
        &job.x, first_row(job, k), first_row(job, k + 1), job.factors, job.vectors, job.count, job.out[k],
        job.scratch[k],
    )


def cross_products(const double[:, :] x, centre, const double[::1] weight, list vectors):
    """``A.T @ diag(weight) @ A`` (empty with no weight) and ``vectors @ A``, for ``A = x - centre``."""
    cdef Pass job
    _centre = describe(&job, x, centre)
    cdef int64_t n = job.n, p = job.x.columns, padded = job.x.padded, count = len(vectors), j
    if (weight is not None and weight.shape[0] != n) or any([len(vector) != n for vector in vectors]):
        raise ValueError("a vector's length differs from the number of rows")
    job.count, job.factors = count, NULL
    if weight is not None:
        job.factors = &weight[0]
    partial = aligned_zeros(job.out, job.pieces, (padded + count + 3) * padded)
    _scratch = aligned_zeros(job.scratch, job.pieces, GIBBS_GRAM_TILE * (2 * padded + 4))
    cdef const double[::1] view
    job.vectors = <const double**>PyMem_Malloc((count + 1) * sizeof(double*))
    if job.vectors == NULL:
        raise MemoryError
    try:
        for j in range(count):
            view = vectors[j]
            job.vectors[j] = &view[0]
        with nogil:
            run_tasks(gram_piece, &job, job.pieces)
    finally:
        PyMem_Free(job.vectors)
    total = partial.sum(axis=0).reshape(-1, padded)
    products = total[padded:padded + count, :p]
    if weight is None:
        return np.empty(0), products
    square = total[:p, :p]
    return np.where(np.tri(p, dtype=bool), square, square.T), products


cdef void checksum_piece(void* context, int64_t k, int thread) noexcept nogil:
    cdef Pass* job = <Pass*>context
    cdef int64_t first = first_row(job, k)
    job.totals[k] = 0
    gibbs_checksum[current_isa()](
        job.x.data + first, first_row(job, k + 1) - first, job.position + first * job.position_step,
        job.position_step, &job.totals[k],
    )


def checksum(const double[::1] values, uint64_t position, uint64_t position_step):
    """Sum, modulo 2**64, a hash of each value and its position ``position + i * position_step``."""
    cdef Pass job
    cdef uint64_t total = 0
    cdef int64_t k
    job.n, job.pieces = values.shape[0], count_pieces(values.shape[0])
    if job.n == 0:
        return 0
    job.x.data, job.position, job.position_step = &values[0], position, position_step
    with nogil:
        run_tasks(checksum_piece, &job, job.pieces)
    for k in range(job.pieces):
        total += job.totals[k]
    return total
