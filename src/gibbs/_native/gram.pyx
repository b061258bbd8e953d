# kernels: gram
"""Threaded passes over a float64 matrix of any strides: predictions, cross-products and a checksum.

These reduce over rows into a matrix, which the per-sample driver cannot do. Rows are cut into pieces that
depend on the matrix's shape alone, so the result has the same bits on any number of threads.
"""

import numpy as np

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint64_t

from gibbs._core cimport current_isa

from gibbs._core import get_threads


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


cdef int count_pieces(int64_t values) noexcept:
    return <int>max(1, min(MOST_PIECES, values // PIECE_VALUES))


cdef int count_threads(int pieces) except -1:
    return 1 if pieces == 1 else min(pieces, get_threads())


cdef object aligned_zeros(Py_ssize_t rows, Py_ssize_t length):
    """Rows that each start on a cache line, given a length that is a multiple of 8."""
    flat = np.zeros(rows * length + 8)
    cdef double[::1] view = flat
    cdef Py_ssize_t skip = (64 - <size_t>&view[0] % 64) % 64 // 8
    return flat[skip:skip + rows * length].reshape(rows, length)


cdef object describe(gibbs_matrix* matrix, const double[:, :] x, centre):
    """Fill in ``matrix``, and return the padded centre that it points to."""
    if x.shape[0] == 0 or x.shape[1] == 0:
        raise ValueError("the matrix is empty")
    matrix.data = &x[0, 0]
    matrix.columns = x.shape[1]
    matrix.padded = (x.shape[1] + GIBBS_GRAM_PAD - 1) // GIBBS_GRAM_PAD * GIBBS_GRAM_PAD
    matrix.row_step = x.strides[0] // 8
    matrix.column_step = x.strides[1] // 8
    padded = np.zeros(matrix.padded)
    padded[:x.shape[1]] = centre
    cdef double[::1] view = padded
    matrix.centre = &view[0]
    return padded


def predict(const double[:, :] x, centre, coef, double constant):
    """Return ``constant + (x - centre) @ coef``."""
    cdef gibbs_matrix matrix
    _centre = describe(&matrix, x, centre)
    cdef int64_t n = x.shape[0]
    cdef int piece, pieces = count_pieces(n * matrix.columns), isa = current_isa()
    cdef int _threads = count_threads(pieces)
    padded, result = np.zeros(matrix.padded), np.empty(n)
    padded[:matrix.columns] = coef
    cdef double[::1] w = padded, out = result
    cdef double[:, ::1] scratch = aligned_zeros(pieces, GIBBS_GRAM_TILE * matrix.padded)
    for piece in prange(pieces, nogil=True, schedule="static", num_threads=_threads):
        gibbs_predict[isa](
            &matrix, n * piece // pieces, n * (piece + 1) // pieces, &w[0], constant, &out[0],
            &scratch[piece, 0],
        )
    return result


def cross_products(const double[:, :] x, centre, const double[::1] weight, list vectors):
    """``A.T @ diag(weight) @ A`` (None without a weight) and ``vectors @ A``, for ``A = x - centre``."""
    cdef gibbs_matrix matrix
    _centre = describe(&matrix, x, centre)
    cdef int64_t n = x.shape[0], p = matrix.columns, padded = matrix.padded, count = len(vectors), j
    if (weight is not None and weight.shape[0] != n) or any([len(vector) != n for vector in vectors]):
        raise ValueError("a vector's length differs from the number of rows")
    cdef const double* weights = NULL
    if weight is not None:
        weights = &weight[0]
    cdef int piece, pieces = count_pieces(n * p), isa = current_isa()
    cdef int _threads = count_threads(pieces)
    partial = aligned_zeros(pieces, (padded + count + 3) * padded)
    cdef double[:, ::1] out = partial
    cdef double[:, ::1] scratch = aligned_zeros(pieces, GIBBS_GRAM_TILE * (2 * padded + 4))
    cdef const double[::1] view
    cdef const double** pointers = <const double**>PyMem_Malloc((count + 1) * sizeof(double*))
    if pointers == NULL:
        raise MemoryError
    try:
        for j in range(count):
            view = vectors[j]
            pointers[j] = &view[0]
        for piece in prange(pieces, nogil=True, schedule="static", num_threads=_threads):
            gibbs_gram[isa](
                &matrix, n * piece // pieces, n * (piece + 1) // pieces, weights, pointers, count,
                &out[piece, 0], &scratch[piece, 0],
            )
    finally:
        PyMem_Free(pointers)
    total = partial.sum(axis=0).reshape(-1, padded)
    products = total[padded:padded + count, :p]
    if weight is None:
        return None, products
    square = total[:p, :p]
    return np.where(np.tri(p, dtype=bool), square, square.T), products


def checksum(const double[::1] values, uint64_t position, uint64_t position_step):
    """Sum, modulo 2**64, a hash of each value and its position ``position + i * position_step``."""
    cdef int64_t n = values.shape[0], first, last
    cdef int piece, pieces = count_pieces(n), isa = current_isa()
    cdef int _threads = count_threads(pieces)
    cdef uint64_t totals[MOST_PIECES]
    cdef uint64_t total = 0
    if n == 0:
        return 0
    for piece in prange(pieces, nogil=True, schedule="static", num_threads=_threads):
        first, last = n * piece // pieces, n * (piece + 1) // pieces
        totals[piece] = 0
        gibbs_checksum[isa](
            &values[first], last - first, position + first * position_step, position_step, &totals[piece]
        )
    for piece in range(pieces):
        total += totals[piece]
    return total
