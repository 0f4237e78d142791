"""A small setuptools project whose C modules include NumPy's headers from the venv."""

from pathlib import Path

MODULES = [f"scale{factor}" for factor in range(8)]
SELF_TEST = (
    f"import numpy, {', '.join(MODULES)}; "
    f"assert [m.total(numpy.ones(3)) for m in ({', '.join(MODULES)})] == [3 * n for n in range({len(MODULES)})]"
)

_SETUP = f"""\
import numpy
from setuptools import Extension, setup

setup(name="scale", ext_modules=[Extension(m, [m + ".c"], include_dirs=[numpy.get_include()]) for m in {MODULES}])
"""

_SOURCE = """\
#include <Python.h>
#include <numpy/arrayobject.h>

static PyObject *total(PyObject *self, PyObject *values)
{
    PyArrayObject *array = (PyArrayObject *)PyArray_FROM_OTF(values, NPY_DOUBLE, NPY_ARRAY_IN_ARRAY);
    double sum = 0;

    if (!array)
        return NULL;
    for (npy_intp i = 0; i < PyArray_SIZE(array); i++)
        sum += ((double *)PyArray_DATA(array))[i];
    Py_DECREF(array);
    return PyFloat_FromDouble(@FACTOR@ * sum);
}

static PyMethodDef methods[] = {{"total", total, METH_O, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "@NAME@", NULL, -1, methods};

PyMODINIT_FUNC PyInit_@NAME@(void)
{
    import_array();
    return PyModule_Create(&module);
}
"""


def write_project(folder: Path) -> None:
    (folder / "setup.py").write_text(_SETUP)
    for factor, name in enumerate(MODULES):
        (folder / f"{name}.c").write_text(_SOURCE.replace("@NAME@", name).replace("@FACTOR@", str(factor)))
