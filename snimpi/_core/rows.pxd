from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer,
)
from libc.stdint cimport int64_t


cdef extern from "simd/rows.h" nogil:
    struct Rows "rows":
        void *values
        int64_t count
        size_t width
        size_t stride
        bint bf16


cdef inline Rows as_rows(array, bint strided) except *:
    """Of float32, or of bf16 as uint16. If `strided`, they may be columns of a wider array."""
    cdef Py_buffer view
    cdef Rows rows = Rows(NULL, 0, 0, 0, False)
    cdef int layout = PyBUF_STRIDES if strided else PyBUF_C_CONTIGUOUS
    PyObject_GetBuffer(array, &view, PyBUF_FORMAT | layout)
    try:
        if view.ndim != 2 or view.format[0] not in b"fH":
            raise ValueError("a kernel takes rows of float32 or bf16")
        rows = Rows(view.buf, view.shape[0], view.shape[1], view.shape[1], view.itemsize == 2)
        if strided and view.len:
            if view.shape[1] > 1 and view.strides[1] != view.itemsize:
                raise ValueError("a row's values must be adjacent")
            rows.stride = view.strides[0] // view.itemsize
    finally:
        PyBuffer_Release(&view)
    return rows
