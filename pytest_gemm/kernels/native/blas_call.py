"""Makes a call of a BLAS routine, through either the CBLAS or the Fortran interface.

Standalone scripts quote these functions, so they may use only each other, `c_call` and `strides`.
Every integer is passed in 64 bits. On a little-endian machine, a routine that takes 32 bits reads
the low half, whether it is in a register, on the stack or behind a pointer.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytest_gemm.kernels.native.c_call import Conversion, call_c, scalar_conversion
from pytest_gemm.kernels.strides import order_and_leading_dimension, stride_argument
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import Inexpressible


def gemm_arguments(
    interface: str, form: str, a: Array, b: Array, c: Array, alpha: complex, beta: complex
) -> dict[str, Any]:
    """The call has the storage order of C, and an input in the other order is transposed."""
    layout, ldc = order_and_leading_dimension(c)
    m, n = c.shape
    arguments = {"layout": layout, "m": m, "n": n, "k": a.shape[1]}
    arguments |= {"alpha": alpha, "beta": beta, "c": c, "ldc": ldc}
    arguments |= matrix_arguments("a", a, layout, form)
    arguments |= matrix_arguments("b", b, layout, form)
    if interface == "fortran" and layout == "row":  # Read by columns, C is Cᵀ = Bᵀ·Aᵀ.
        for first, second in (("a", "b"), ("lda", "ldb"), ("transa", "transb"), ("m", "n")):
            arguments[first], arguments[second] = arguments[second], arguments[first]
    return arguments


def gemv_arguments(
    interface: str, form: str, a: Array, x: Array, y: Array, alpha: complex, beta: complex
) -> dict[str, Any]:
    """CBLAS is called in the storage order of A, or in the other one if the form transposes A."""
    if y.size and not x.size and beta != 1:
        raise Inexpressible("a BLAS gemv does not scale y when x is empty")
    layout = order_and_leading_dimension(a)[0]
    if interface == "fortran":
        layout = "col"
    elif form:
        layout = "col" if layout == "row" else "row"
    arguments = matrix_arguments("a", a, layout, form)
    m, n = a.shape if arguments["transa"] == "N" else a.T.shape  # These are the sizes as stored.
    arguments |= {"layout": layout, "m": m, "n": n, "alpha": alpha, "beta": beta}
    return arguments | vector_arguments("x", x) | vector_arguments("y", y)


def syrk_arguments(
    interface: str, form: str, a: Array, c: Array, alpha: complex, beta: complex, uplo: str
) -> dict[str, Any]:
    """The call has the storage order of C, and an A in the other order is transposed."""
    layout, ldc = order_and_leading_dimension(c)
    if interface == "fortran" and layout == "row":  # Read by columns, the triangles change places.
        layout, uplo = "col", "U" if uplo == "L" else "L"
    n, k = a.shape
    arguments = {"layout": layout, "uplo": uplo, "n": n, "k": k}
    arguments |= {"alpha": alpha, "beta": beta, "c": c, "ldc": ldc}
    return arguments | matrix_arguments("a", a, layout, form)


def vector_arguments(name: str, vector: Array) -> dict[str, Any]:
    """Return a vector with its increment. BLAS takes the lowest address, whatever the sign."""
    increment = stride_argument(vector)
    return {name: vector if increment > 0 else vector[::-1], f"inc{name}": increment}


def matrix_arguments(name: str, matrix: Array, layout: str, form: str) -> dict[str, Any]:
    """Return an input matrix with its leading dimension and its transposition flag."""
    own_layout, leading_dimension = order_and_leading_dimension(matrix, layout)
    transposition = "C" if form in (f"conjugate-{name}", "conjugate-both") else "T"
    flag = "N" if own_layout == layout else transposition
    return {name: matrix, f"ld{name}": leading_dimension, f"trans{name}": flag}


def call_blas(
    functions: Mapping[tuple[str, str], Any],
    parameters: str,
    arguments_for: Callable[..., dict[str, Any]],
    operands: Sequence[Any],
    route: str | None,
    transposed: Sequence[int] = (),
) -> None:
    """Call the function for the operands' dtype.

    A route is an interface and perhaps a form of call, as in `fortran+conjugate-a`. `transposed`
    has the positions of the operands that arrive with their axes exchanged.
    """
    operands = [value.T if place in transposed else value for place, value in enumerate(operands)]
    arrays = [operand for operand in operands if getattr(operand, "ndim", 0)]
    dtype = arrays[0].dtype
    if any(array.dtype != dtype for array in arrays):
        raise Inexpressible("BLAS takes all of its operands in the same dtype")
    wanted, _, form = (route or "").partition("+")
    dtype_name = dtype.name
    interfaces = [name for name in (wanted, "cblas", "fortran") if (name, dtype_name) in functions]
    if not interfaces:
        raise Inexpressible(f"the library has no routine for {dtype_name}")
    interface = interfaces[0]
    arguments = arguments_for(interface, form, *operands)
    names = ["layout", *parameters.split()] if interface == "cblas" else parameters.split()
    passed = [blas_argument(interface, dtype, name, arguments[name]) for name in names]
    if interface == "fortran":  # The length of each character argument follows the others.
        passed += [(("number", "c_size_t"), 1) for name in names if type(arguments[name]) is str]

    # Conjugating in place, before and after, leaves the product and the inputs unchanged.
    conjugated = [arguments[name] for name in "ab" if arguments.get(f"trans{name}") == "C"]
    for matrix in conjugated:
        if sum(array.ctypes.data == matrix.ctypes.data for array in arrays if array.size) > 1:
            raise Inexpressible("conjugating one operand would change another")
    conjugate(conjugated)
    call_c(functions[interface, dtype_name], *zip(*passed, strict=True))
    conjugate(conjugated)


def blas_argument(interface: str, dtype: Any, name: str, value: Any) -> tuple[Conversion, Any]:
    """Return a parameter's conversion, and its value as the interface spells it."""
    conversion: Conversion = ("number", "c_int64")
    if name in ("alpha", "beta"):
        conversion = scalar_conversion(dtype)
    elif type(value) is str and interface == "cblas":
        value = {"row": 101, "col": 102, "N": 111, "T": 112, "C": 113, "U": 121, "L": 122}[value]
    elif type(value) is str:
        conversion = ("character",)
    elif getattr(value, "ndim", 0):
        return ("pointer",), value
    is_by_reference = interface == "fortran" or conversion[0] == "complex"
    return ("reference", conversion) if is_by_reference else conversion, value


def conjugate(matrices: list[Array]) -> None:
    for matrix in matrices:
        if matrix.dtype.kind == "c":
            matrix.imag = -matrix.imag
