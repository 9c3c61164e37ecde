"""A compiled function as a Python one, with the names and the formats that its prototype has."""

import inspect
import keyword
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pytest_gemm.kernels.binding import Argument, bind
from pytest_gemm.kernels.native import typed_call, vectors
from pytest_gemm.kernels.native.convolutions import keys_of_a_convolution
from pytest_gemm.kernels.native.prototype import (
    CType,
    Number,
    Pointer,
    Prototype,
    Record,
    Row,
    Variable,
    innermost,
)
from pytest_gemm.kernels.native.typed_call import Form
from pytest_gemm.kernels.signatures import parameters_in
from pytest_gemm.model.case import FACTORS, FIRST, OUTPUT
from pytest_gemm.model.declaration import Declaration, kernel
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.formats import parse_format
from pytest_gemm.ops import USUAL, operation_for

_MATRICES = (*FACTORS, OUTPUT)
_DENSE = ("bias", "a_scale", "b_scale", "a_zero", "b_zero", "b_offset")
_SCALARS = ("alpha", "beta")
_CTYPES = {"float32": "c_float", "float64": "c_double", "bool": "c_bool"}
# What the whole numbers in a structure that holds a matrix are called.
_MEANINGS = {
    "rows": r"(n|num)?_?rows?|height|h|m",
    "columns": r"(n|num)?_?col(umn)?s?|width|w|n",
    "step": r"(row_)?stride|ld[a-z]?|step|pitch",
    "size": r"size|count|numel",
}


class TypedFunction:
    def __init__(self, prototype: Prototype, declaration: Declaration, flag: str) -> None:
        self.prototype, self._declaration = prototype, declaration
        # With no `args`, the fields of a lone structure of parameters are bound by their names.
        lone = _record_in(prototype.parameters[0].type) if len(prototype.parameters) == 1 else None
        self.is_spread = bool(lone and not declaration.args)
        self._variables = lone.fields if lone and self.is_spread else prototype.parameters
        self.forms = [_form_of(one.type, one.name) for one in prototype.parameters]
        parameters = parameters_in(signature_of(self._variables))
        self._operation = operation_for(USUAL[flag], declaration)
        self._arguments = bind(parameters, self._operation).arguments
        for place, one in enumerate(() if self.is_spread else self._arguments[: len(self.forms)]):
            of = prototype.parameters[place].type
            if one.role in _SCALARS and isinstance(of, Pointer) and isinstance(of.target, Number):
                self.forms[place] = "reference", _form_of(of.target, one.role)  # as cuBLAS has them

    @property
    def reading(self) -> str:
        """What a convolution's parameters were taken for, since one letter can mean much."""
        roles = (self._operation.synonyms.get(x.role, ["…"])[0] for x in self._arguments)
        is_guessed = self._operation.shapes.flag != "gemm" and not self._declaration.args
        return f", taken as args={','.join(roles)}" if is_guessed else ""

    @property
    def is_one_product(self) -> bool:
        return self._operation.shapes.flag == "gemm" and all(
            x.role != "batch" for x in self._arguments
        )

    @property
    def script(self) -> str:
        """Defines `kernel`, given `function` and what `typed_call` has."""
        values = "[values]" if self.is_spread else "values"
        return f"def kernel(*values):\n    call_typed(function, {self.forms!r}, {values})\n"

    def around(
        self,
        function: Callable[..., Any],
        before: Callable[[Mapping[str, int]], bool] | None = None,
    ) -> Callable[..., None]:
        """`function` takes ctypes' values. `before` is told the sizes, and may stop the call."""

        def call(*values: Any) -> None:
            if before is None or before(self._sizes(values)):
                typed_call.call_typed(function, self.forms, [values] if self.is_spread else values)

        vars(call)["__signature__"] = signature_of(self._variables)
        return kernel(**self._keys(dict(self._types_by_role(self._arguments, self._variables))))(
            call
        )

    def _sizes(self, values: Sequence[Any]) -> dict[str, int]:
        flat = (part for one in values for part in (one if isinstance(one, tuple) else [one]))
        leaves = (leaf.role for one in self._arguments for leaf in one.leaves())
        by_role = dict(zip(leaves, flat, strict=True))
        (m, n), is_turned = by_role[OUTPUT].shape, FIRST in (self._declaration.transposed or ())
        return {"m": m, "n": n, "k": by_role[FIRST].shape[not is_turned]}

    def _types_by_role(
        self, arguments: Sequence[Argument], variables: Sequence[Variable]
    ) -> Iterator[tuple[str, CType]]:
        if any(one.keyword for one in arguments):
            raise UsageError("args: a C function takes no keywords")
        if len(arguments) != len(variables):
            names = ", ".join(one.name for one in variables)
            raise UsageError(f"args: {len(arguments)} entries cannot stand for ({names})")
        for argument, (name, of, _) in zip(arguments, variables, strict=True):
            if argument.parts and (record := _record_in(of)):
                yield from self._types_by_role(argument.parts, record.fields)
            elif argument.parts or (argument.role in (*_MATRICES, "bias") and not _element(of)):
                raise UsageError(f"args: {name} is of type {of.spelling}, and cannot take that")
            else:
                yield argument.role, of

    def _keys(self, types: Mapping[str, CType]) -> dict[str, Any]:
        if OUTPUT not in types or self._declaration.result == "returns":
            raise UsageError(f"{self.prototype} must write its result through a pointer: c in args")
        keys: dict[str, Any] = {
            "arrays": "numpy",
            "layouts": dict.fromkeys(_DENSE, "row"),
        }
        for role in _MATRICES:
            is_paddable = f"ld{role}" in types or _has_its_own_step(types[role])
            is_paddable &= not vectors.is_copied(types[role])
            keys["layouts"][role] = "row,padded" if is_paddable else "row"
        a, b, c = (getattr(_element(types[role]), "dtype", "") for role in _MATRICES)
        if a and b and c:
            a, b, c = (parse_format(one).name for one in (a, b, c))
            keys["dtypes"] = (a if a == b else f"{a}x{b}") + ("" if a == b == c else f":{c}")
        if self._operation.shapes.flag != "gemm":
            is_nested = any(_is_by_rows(types[role]) for role in _MATRICES)
            return keys | keys_of_a_convolution(self.prototype, self._declaration, types, is_nested)
        return keys | {"op": "gemm"} | self._keys_of_a_product(types)

    def _keys_of_a_product(self, types: Mapping[str, CType]) -> dict[str, Any]:
        keys: dict[str, Any] = {"batched": "only"} if "batch" in types else {}
        if self._declaration.batched not in (None, False, "only" if keys else None):
            raise UsageError("batched: a C function can take one batch axis, with its count")
        if any(map(vectors.is_nested, types.values())):
            keys["min_shape"] = (1, 1, 1)  # a vector of no rows does not say how long they are
        given = types.keys() & set("mnk")
        fixed = dict(self._fixed_sizes(types))
        if fixed:
            keys |= {"min_shape": fixed, "max_shape": fixed}
        if self._declaration.grid or any(_tells_its_sizes(types[role]) for role in _MATRICES):
            return keys
        if not (given or fixed or self._declaration.shapes):
            raise UsageError(
                f"{self.prototype} takes no size; declare its one shape, as in shapes=64x64x64"
            )
        untold = [axis for axis in "mnk" if axis not in given and axis not in fixed]
        if untold and not self._declaration.shapes:  # one size then stands for several
            keys["equal"] = "+".join([min(given or fixed), *untold])
        return keys

    def _fixed_sizes(self, types: Mapping[str, CType]) -> Iterator[tuple[str, int]]:
        """As in `float b[][64]`."""
        turned = self._declaration.transposed or ()
        for role, plane in zip(_MATRICES, ("mk", "kn", "mn"), strict=True):
            row = getattr(types[role], "target", None)
            if isinstance(row, Row) and row.length:
                yield plane[role not in turned], row.length


def signature_of(variables: Sequence[Variable]) -> inspect.Signature:
    def parameter(place: int, name: str, of: CType) -> inspect.Parameter:
        name = f"{name}_" if keyword.iskeyword(name) else name.replace("$", "_") or f"_{place}"
        kind = "float" if name in _SCALARS else _kind_of(of)
        kind = (
            "" if re.search("scale|zero", name) and kind != "array" else kind
        )  # it may be one value
        return inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY, annotation=kind)

    return inspect.Signature([parameter(at, *one[:2]) for at, one in enumerate(variables)])


def _kind_of(of: CType) -> str:
    """In the words that the guesses know."""
    number = of.target if isinstance(of, Pointer) and of.is_reference else of
    if isinstance(number, Number):
        return "bool" if number.dtype == "bool" else "int" if number.is_whole else "float"
    return "handle" if "Stream" in of.spelling else "array"


def _record_in(of: CType) -> Record | None:
    held = of.target if isinstance(of, Pointer) else of
    return held if isinstance(held, Record) else None


def _meanings(of: CType) -> tuple[str, ...]:
    """Of each field, if it is a structure with one pointer and the sizes of a matrix."""
    fields = getattr(_record_in(of), "fields", ())
    meanings = tuple(
        "data"
        if isinstance(one.type, Pointer)
        else next(
            (it for it, names in _MEANINGS.items() if re.fullmatch(names, one.name.lower())), ""
        )
        for one in fields
    )
    return meanings if meanings.count("data") == 1 and {"rows", "columns"} <= set(meanings) else ()


def _element(of: CType) -> CType | None:
    """What the array that it can take is made of."""
    if (record := _record_in(of)) and (meanings := _meanings(of)):
        of = record.fields[meanings.index("data")].type
    is_an_array = isinstance(of, Pointer) and not isinstance(innermost(of), Record)
    return innermost(of) if is_an_array else None


def _tells_its_sizes(of: CType) -> bool:
    return bool(_meanings(of)) and not vectors.is_flat(of)


def _is_by_rows(of: CType) -> bool:
    return _tells_its_sizes(of) or isinstance(getattr(of, "target", None), Pointer | Row)


def _has_its_own_step(of: CType) -> bool:
    return "step" in _meanings(of) or isinstance(getattr(of, "target", None), Pointer)


def _form_of(of: CType, name: str) -> Form:
    if isinstance(of, Number):
        if of.dtype.startswith("complex"):
            return "complex", "c_float" if of.size == 8 else "c_double"
        if of.in_integer and of.size == 2:
            return "bits", of.dtype
        if of.is_whole or of.dtype in _CTYPES:
            return "number", _CTYPES.get(of.dtype, f"c_{of.dtype}")
    if isinstance(of, Record) and of.is_plain:
        forms = tuple(_form_of(one.type, one.name) for one in of.fields)
        return ("matrix", forms, meanings) if (meanings := _meanings(of)) else ("record", forms)
    if isinstance(of, Pointer):
        if isinstance(of.target, Record) or (of.is_reference and not isinstance(of.target, Row)):
            return "reference", _form_of(of.target, name)
        if not of.target.spelling.startswith("std::") or isinstance(of.target, Number):
            return ("rows",) if isinstance(of.target, Pointer) else ("pointer",)
    raise UsageError(
        f"nothing can be passed for {name}, of type {of.spelling};"
        " call it from a function that takes pointers and sizes, and name that"
    )
