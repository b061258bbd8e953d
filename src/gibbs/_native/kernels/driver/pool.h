/* Keeps the memory of a few large results after they are freed, for the next of the same size.
 *
 * The allocator would hand it back to the system, which then spends longer on page faults than a cheap kernel
 * does on its work. The arrays own their data as usual, through a NumPy memory handler. The GIL guards all. */
#ifndef GIBBS_POOL_H
#define GIBBS_POOL_H

#include <numpy/arrayobject.h>
#include <string.h>

enum { POOL_SLOTS = 8, POOL_LEAST_BYTES = 1 << 17, POOL_MOST_BYTES = 1 << 27 };

/* The oldest first. */
static struct {
    void *memory;
    size_t size;
} pool[POOL_SLOTS];
static int pool_count;
static size_t pool_bytes;
static PyDataMemAllocator numpys;
static PyDataMem_Handler pool_handler = {.name = "gibbs", .version = 1};
static PyObject *pool_capsule;

static void *pool_take(int i) {
    void *memory = pool[i].memory;
    pool_bytes -= pool[i].size;
    memmove(pool + i, pool + i + 1, (size_t)(--pool_count - i) * sizeof *pool);
    return memory;
}

static void *pool_allocate(void *context, size_t size) {
    for (int i = pool_count; i--;)
        if (pool[i].size == size) return pool_take(i);
    return numpys.malloc(context, size);
}

static void pool_free(void *context, void *memory, size_t size) {
    if (!memory || size < POOL_LEAST_BYTES || size > POOL_MOST_BYTES / 2) {
        numpys.free(context, memory, size);
        return;
    }
    while (pool_count == POOL_SLOTS || pool_bytes + size > POOL_MOST_BYTES) {
        const size_t oldest = pool[0].size;
        numpys.free(context, pool_take(0), oldest);
    }
    pool[pool_count].memory = memory, pool[pool_count++].size = size, pool_bytes += size;
}

static int gibbs_open_pool(void) {
    const PyDataMem_Handler *usual = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
    if (!usual) return -1;
    numpys = pool_handler.allocator = usual->allocator;
    pool_handler.allocator.malloc = pool_allocate, pool_handler.allocator.free = pool_free;
    pool_capsule = PyCapsule_New(&pool_handler, "mem_handler", NULL);
    return pool_capsule ? 0 : -1;
}

static PyObject *gibbs_new_result(int ndim, npy_intp *dims, int type) {
    if (PyArray_MultiplyList(dims, ndim) < POOL_LEAST_BYTES / 8) return PyArray_EMPTY(ndim, dims, type, 0);
    PyObject *previous = PyDataMem_SetHandler(pool_capsule);
    if (!previous) return NULL;
    PyObject *result = PyArray_EMPTY(ndim, dims, type, 0), *kind, *error, *trace;
    PyErr_Fetch(&kind, &error, &trace);
    Py_XDECREF(PyDataMem_SetHandler(previous));
    Py_DECREF(previous);
    PyErr_Restore(kind, error, trace);
    return result;
}

#endif
