"""How a Job spells PyTorch's types, sizes and constant arguments."""

import math
from typing import Any

import torch

_DTYPE_NAMES = {"float8_e8m0fnu": "FLOAT8_E8M0"}
_DTYPES = {
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64", "FLOAT16", "BFLOAT16", "FLOAT32",
    "FLOAT64", "COMPLEX64", "COMPLEX128", "FLOAT8_E4M3FN", "FLOAT8_E4M3FNUZ", "FLOAT8_E5M2", "FLOAT8_E5M2FNUZ",
    "FLOAT8_E8M0",
}  # fmt: skip
_OPERATORS = {"Add": " + ", "Mul": "*", "FloorDiv": " // ", "CleanDiv": " // ", "Mod": " % ", "PythonMod": " % "}
_INT64 = range(-(2**63), 2**63)


def dtype_name(dtype: torch.dtype) -> str | None:
    """None for a type that the schema lacks."""
    name = str(dtype).removeprefix("torch.")
    name = _DTYPE_NAMES.get(name, name.upper())
    return name if name in _DTYPES else None


def expression_of(size: Any) -> Any:
    """A number, or a SymPy expression. Comparing a SymInt itself would fix its value."""
    return size.node.expr if isinstance(size, torch.SymInt) else size


def size_text(size: Any) -> str:
    """`size` is what `expression_of` gives. A size that depends on data is a symbol, such as `u0`."""
    if isinstance(size, int) or size.is_Integer:
        return str(size)
    if size.is_Symbol:
        return str(size.name)
    function = type(size).__name__
    parts = [size_text(part) for part in size.args]
    if function in ("Max", "Min"):
        return f"{function.lower()}({', '.join(parts)})"
    parts = [part if part.isalnum() else f"({part})" for part in parts]
    if function in ("Pow", "PowByNatural") and parts[1].isdigit():
        return "*".join([parts[0]] * int(parts[1]))
    return _OPERATORS[function].join(parts) if function in _OPERATORS else "?"


def _double(number: float) -> float | str:
    return (
        number if math.isfinite(number) else "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    )


def attribute(name: str, constant: Any) -> dict[str, Any]:
    """For an argument that holds no tensor."""

    def text(item: Any) -> str:
        if isinstance(item, torch.SymInt):
            return size_text(expression_of(item))
        # The text of any other object may have its address in it.
        plain = (str, int, float, complex, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
        return str(item) if isinstance(item, plain) else type(item).__name__

    if isinstance(constant, bool):
        return {"name": name, "bool_value": constant}
    if isinstance(constant, int) and constant in _INT64:
        return {"name": name, "int_value": constant}
    if isinstance(constant, float):
        return {"name": name, "double_value": _double(constant)}
    if not isinstance(constant, list | tuple):
        return {"name": name, "string_value": text(constant)}
    if all(type(item) is int and item in _INT64 for item in constant):
        return {"name": name, "ints": list(constant)}
    if all(isinstance(item, bool) for item in constant):
        return {"name": name, "bools": list(constant)}
    if all(isinstance(item, float) for item in constant):
        return {"name": name, "doubles": [_double(item) for item in constant]}
    return {"name": name, "strings": [text(item) for item in constant]}
