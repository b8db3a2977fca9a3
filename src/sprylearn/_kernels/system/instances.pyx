"""Create an instance around an existing dictionary, faster than `object.__new__` and `setattr` can."""

cdef extern from "Python.h":
    object PyType_GenericAlloc(type cls, Py_ssize_t item_count)
    int PyObject_GenericSetDict(object instance, object state, void* context) except -1


def with_state(template, dict state not None):
    """Return a new instance of the class of `template` whose `__dict__` is `state` itself.

    The class must be written in Python, since no constructor runs.
    """
    instance = PyType_GenericAlloc(type(template), 0)
    PyObject_GenericSetDict(instance, state, NULL)
    return instance
