# What a kernel's arguments are called, which values they may take, and which axes they own.


@cython.final
cdef class Argument:
    """One argument of a kernel.

    Parameters
    ----------
    name
        As the user knows it.
    low, high, must_be
        The closed range of its values, and that range in words. NaN is always let through.
    row_axes
        How many of its last axes have the length of a row and belong to one sample: 0, 1 or 2. A matrix
        that all samples share reaches the kernel once, and its gradient is the sum over the block.
    stretches
        Its row axis may also be of length 1 or missing.
    per_sample
        It broadcasts against the batch, without the event axes.
    always_double
        It reaches the kernel as doubles whatever the other arguments' type.
    """

    cdef readonly str name, must_be
    cdef readonly double low, high
    cdef readonly int row_axes
    cdef readonly bint stretches, per_sample, always_double

    def __init__(
        self, str name, double low=-INFINITY, double high=INFINITY, str must_be="", *,
        int row_axes=0, bint stretches=False, bint per_sample=False, bint always_double=False,
    ):
        self.name, self.low, self.high, self.must_be = name, low, high, must_be
        self.row_axes, self.stretches = row_axes, stretches
        self.per_sample, self.always_double = per_sample, always_double

    cdef inline bint is_bounded(self) noexcept:
        return self.low > -INFINITY or self.high < INFINITY

    cpdef object check(self, object values):
        """Raise a ValueError for the first value outside the range."""
        if type(values) is float and not (<double>values < self.low or <double>values > self.high):
            return
        if self.is_bounded():
            _arrays.check_range(self.name, values, self.low, self.high, self.must_be)

    cpdef object read(self, object values):
        """The argument as a float, checked, or as a real array, which is neither copied nor scanned."""
        if type(values) is not float:
            values = as_array(self.name, values)
        if type(values) is float:
            self.check(values)
        return values


cdef Argument weights_argument = Argument(
    "weights", 0.0, np.finfo(float).max, "non-negative and finite", per_sample=True, always_double=True
)
cdef Argument extra_argument = Argument("an argument")
WEIGHTS = weights_argument


@cython.final
cdef class Signature:
    """The arguments of a kernel, in order. Any further ones are plain numbers."""

    cdef readonly tuple arguments, names

    def __init__(self, *arguments):
        self.arguments = arguments
        self.names = tuple([(<Argument?>argument).name for argument in arguments])

    def read_given(self, f, scale, dict shape):
        """``(f, scale, *shapes)``, each read by its Argument."""
        cdef list values = [f, scale, *shape.values()]
        cdef int i
        for i in range(len(values)):
            values[i] = self.argument(i + 1, -1).read(values[i])
        return tuple(values)

    cdef inline Argument argument(self, int index, int n_args):
        if index == n_args:
            return weights_argument
        return <Argument>self.arguments[index] if index < len(self.arguments) else extra_argument


cdef Signature unnamed = Signature(Argument("y"), Argument("f"), Argument("scale"))


cpdef object as_array(str name, object values):
    """A float, or an array of a real type, that holds the values."""
    if type(values) is float:
        return values
    if cnp.PyArray_CheckExact(values) and cnp.PyArray_ISNUMBER(values) and not cnp.PyArray_ISCOMPLEX(values):
        return values
    return _arrays.convert(name, values)
