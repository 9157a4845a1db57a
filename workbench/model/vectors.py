"""Writing vector instructions for the tiles of the compiled loops.

Numba has no vector types, so a tile is written in those of LLVM, which compiles it for any CPU.
`code` is an `llvmlite.ir.IRBuilder`, and an address is a 64-bit integer.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

_TRIPLE, _, FEATURES = cpu_target.target_context.codegen().magic_tuple()
IS_X86 = _TRIPLE.startswith("x86")
LANES = (16 if "+avx512f" in FEATURES else 8) if IS_X86 else 4
"""The floats in a register."""
CACHE_LINE = 64

FLOAT, INT, SIZE = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)


def at(code: Any, address: Any, index: Any, size: int) -> Any:
    """The address that lies `index` items of `size` bytes further."""
    return code.add(address, code.mul(index, SIZE(size)))


def load(code: Any, address: Any, element: Any = FLOAT) -> Any:
    return code.load(code.inttoptr(address, ir.VectorType(element, LANES).as_pointer()), align=1)


def load_one(code: Any, address: Any, element: Any) -> Any:
    return code.load(code.inttoptr(address, element.as_pointer()))


def store(code: Any, value: Any, address: Any) -> None:
    code.store(value, code.inttoptr(address, value.type.as_pointer()), align=4)


def vector_of(code: Any, floats: list[Any]) -> Any:
    vector = ir.VectorType(FLOAT, len(floats))(None)
    for lane, value in enumerate(floats):
        vector = code.insert_element(vector, value, INT(lane))
    return vector


def multiply_add(code: Any, total: Any, one: Any, other: Any) -> None:
    """Add a product to the variable `total`."""
    term = code.fmul(one, other, flags=["contract"])
    code.store(code.fadd(code.load(total), term, flags=["contract"]), total)


def prefetch(code: Any, address: Any) -> None:
    pointer = ir.IntType(8).as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [pointer, INT, INT, INT])
    function = cgutils.get_or_insert_function(code.module, signature, "llvm.prefetch.p0")
    for_reading, to_all_caches, of_data = INT(0), INT(3), INT(1)
    code.call(function, [code.inttoptr(address, pointer), for_reading, to_all_caches, of_data])


def sums(code: Any, vectors: list[Any]) -> list[Any]:
    """The sum of each vector's lanes. One instruction adds the halves of two vectors."""
    count, half = len(vectors), LANES
    while half := half // 2:
        lower = [lane for lane in range(2 * LANES) if not lane & half]
        masks = INTS(lower), INTS([lane + half for lane in lower])
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [code.fadd(*(code.shuffle_vector(*two, m) for m in masks)) for two in pairs]
    return [code.extract_element(vectors[i // LANES], INT(i % LANES)) for i in range(count)]
