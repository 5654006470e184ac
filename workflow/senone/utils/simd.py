"""A SIMD vector of 16 float32 values, for Numba kernels that process 16 frames at once.

Numba does not vectorize short fixed-length loops, and keeps their accumulators in memory. LLVM's
vector type keeps them in the registers of the host CPU. Vectors support `+`, `-`, `*` and `/`;
the right operand may be a scalar.

The first parameter of each `@intrinsic` is Numba's typing context, which callers do not pass.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, overload, register_model

from senone.utils.jit import compile_inline

LANE_COUNT = 16
_LLVM_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_LLVM_INT_VECTOR = ir.VectorType(ir.IntType(32), LANE_COUNT)
_MANTISSA_BIT_COUNT = 23
_SQRT_HALF_BITS = 0x3F3504F3  # The float32 representation of sqrt(1 / 2).


class _VectorType(types.Type):
    """Numba's type for a vector."""


_VECTOR_TYPE = _VectorType("SimdVector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """Maps `_VectorType` to LLVM's vector type."""

    def __init__(self, model_manager: Any, numba_type: Any) -> None:
        super().__init__(model_manager, numba_type, _LLVM_FLOAT_VECTOR)


def _make_elementwise_intrinsic(emit_operation: Any, *operand_types: Any) -> Any:
    """Return the signature and code generator of `emit_operation(builder, *vectors)`.

    Scalar operands are broadcast to vectors first.
    """

    def generate_code(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        def convert_to_vector(operand_type: Any, operand: Any) -> Any:
            if operand_type == _VECTOR_TYPE:
                return operand
            scalar = context.cast(builder, operand, operand_type, types.float32)
            vector = builder.insert_element(_LLVM_FLOAT_VECTOR(None), scalar, ir.IntType(32)(0))
            # An all-zero shuffle mask copies lane 0 to every lane.
            return builder.shuffle_vector(vector, vector, _LLVM_INT_VECTOR(None))

        return emit_operation(builder, *map(convert_to_vector, operand_types, operands))

    return _VECTOR_TYPE(*operand_types), generate_code


def _emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit a pointer to the vector that starts at the flat `index` of `array`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _LLVM_FLOAT_VECTOR.as_pointer())


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Read a vector at the flat `index` of a contiguous float32 `array`, without a bounds check."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, array, *arguments), align=4)

    return _VECTOR_TYPE(array, types.intp), generate_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` at the flat `index` of a contiguous float32 `array`, with no bounds check."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        array_value, index_value, vector_value = arguments
        pointer = _emit_pointer(context, builder, array, array_value, index_value)
        builder.store(vector_value, pointer, align=4)

    return types.void(array, types.intp, vector), generate_code


@intrinsic
def transpose_block(_: Any, source: Any, index: Any, stride: Any, destination: Any) -> Any:
    """Transpose a 16 x 16 block of `source` into the first 256 elements of `destination`.

    Row `r` of the block starts at the flat index `index + r * stride`.
    """

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        source_value, index_value, stride_value, destination_value = arguments
        index_type = index_value.type
        rows = []
        for row_index in range(LANE_COUNT):
            row_start = builder.add(index_value, builder.mul(stride_value, index_type(row_index)))
            pointer = _emit_pointer(context, builder, source, source_value, row_start)
            rows.append(builder.load(pointer, align=4))
        # The masks interleave the lower halves of two vectors, and their upper halves.
        masks = np.arange(2 * LANE_COUNT).reshape(2, -1).T.reshape(2, -1).tolist()
        # log2(LANE_COUNT) rounds of interleaving the first rows with the last transpose the block.
        for _ in range(4):
            row_pairs = zip(rows[: LANE_COUNT // 2], rows[LANE_COUNT // 2 :], strict=True)
            rows = [
                builder.shuffle_vector(*row_pair, _LLVM_INT_VECTOR(mask))
                for row_pair in row_pairs
                for mask in masks
            ]
        for row_index, row in enumerate(rows):
            row_start = index_type(row_index * LANE_COUNT)
            pointer = _emit_pointer(context, builder, destination, destination_value, row_start)
            builder.store(row, pointer, align=4)

    return types.void(source, types.intp, types.intp, destination), generate_code


@intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return _make_elementwise_intrinsic(lambda _, vector: vector, scalar)


@intrinsic
def compute_vector_max(_: Any, left: Any, right: Any) -> Any:
    """Return the elementwise maximum. Either operand may be a scalar."""

    def emit_max(builder: Any, left_value: Any, right_value: Any) -> Any:
        is_greater = builder.fcmp_ordered(">", left_value, right_value)
        return builder.select(is_greater, left_value, right_value)

    return _make_elementwise_intrinsic(emit_max, left, right)


def _emit_exponent_bits(builder: Any, vector: Any) -> Any:
    """Emit round(log2(x)) for each positive x, shifted to the exponent field of a float32."""
    bits = builder.bitcast(vector, _LLVM_INT_VECTOR)
    relative_bits = builder.sub(bits, _LLVM_INT_VECTOR([_SQRT_HALF_BITS] * LANE_COUNT))
    return builder.and_(relative_bits, _LLVM_INT_VECTOR([-1 << _MANTISSA_BIT_COUNT] * LANE_COUNT))


@intrinsic
def _extract_shifted_exponent(_: Any, vector: Any) -> Any:
    """Return round(log2(x)) * 2**23 for each positive x."""

    def emit_exponent(builder: Any, value: Any) -> Any:
        return builder.sitofp(_emit_exponent_bits(builder, value), _LLVM_FLOAT_VECTOR)

    return _make_elementwise_intrinsic(emit_exponent, vector)


@intrinsic
def _extract_mantissa(_: Any, vector: Any) -> Any:
    """Return x / 2**round(log2(x)), which is between sqrt(1 / 2) and sqrt(2), for positive x."""

    def emit_mantissa(builder: Any, value: Any) -> Any:
        bits = builder.bitcast(value, _LLVM_INT_VECTOR)
        mantissa_bits = builder.sub(bits, _emit_exponent_bits(builder, value))
        return builder.bitcast(mantissa_bits, _LLVM_FLOAT_VECTOR)

    return _make_elementwise_intrinsic(emit_mantissa, vector)


@compile_inline
def compute_vector_log(vector: Any) -> Any:
    """Return the natural logarithm of positive values. LLVM's `log` handles one lane at a time."""
    # log(mantissa) = 2 * atanh(x), which is expanded as a Taylor series.
    mantissa = _extract_mantissa(vector)
    x = (mantissa - 1) / (mantissa + 1)
    square = x * x
    series = (((square * (2 / 9) + 2 / 7) * square + 2 / 5) * square + 2 / 3) * square + 2
    exponent_scale = math.log(2) / (1 << _MANTISSA_BIT_COUNT)
    return series * x + _extract_shifted_exponent(vector) * exponent_scale


@compile_inline
def compute_vector_exp(vector: Any) -> Any:
    """Return the exponential of values that are at most 0, with an absolute error below 3e-6."""
    # exp(value) = exp(value / 32) ** 32: a Taylor series, which is then squared five times.
    x = compute_vector_max(vector, -20.0) * (1 / 32)
    result = ((((x * (1 / 120) + 1 / 24) * x + 1 / 6) * x + 1 / 2) * x + 1) * x + 1
    for _ in range(5):
        result = result * result
    return result


def _register_operator(binary_operator: Any, instruction_name: str) -> None:
    """Implement `binary_operator` for vectors with the LLVM instruction `instruction_name`."""

    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        def emit_instruction(builder: Any, left_value: Any, right_value: Any) -> Any:
            # The flag `contract` allows fused multiply-add.
            return getattr(builder, instruction_name)(left_value, right_value, flags=["contract"])

        return _make_elementwise_intrinsic(emit_instruction, left, right)

    # Numba requires this signature to equal the lambda's, including annotations.
    @overload(binary_operator)
    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        if left != _VECTOR_TYPE:
            return None
        return lambda left, right: apply_instruction(left, right)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")
