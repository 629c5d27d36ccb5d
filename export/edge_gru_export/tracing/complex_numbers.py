"""Complex tensors, as pairs of real ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_gru_export.graph.nodes import Node
from edge_gru_export.tracing import maths
from edge_gru_export.tracing.broadcast import align
from edge_gru_export.tracing.indexing import select, stack
from edge_gru_export.tracing.refusals import Unsupported
from edge_gru_export.tracing.tensor import Operand, Symbolic, Value

PHASE_AS_NUMBER = "uses a phase as a number, and not only in cos, sin, polar or exp(1j * phase)"
_NUDGE = 1e-20  # gives zero the phase of a positive number


@dataclass(frozen=True, eq=False)
class Complex:
    pairs: Symbolic  # with the real and the imaginary part on one more axis, the last
    is_conjugate: bool = False  # left until it is needed, so that z * conj(z) shows as a power

    @property
    def node(self) -> Node:
        return self.pairs.node

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pairs.shape[:-1]


@dataclass(frozen=True, eq=False)
class Phase(Complex):
    """The angle of the number that it holds. Only its cosine and its sine are ever computed."""

    is_imaginary: bool = False  # it was multiplied by 1j


Number = Complex | Value | complex


def is_complex(value: Any) -> bool:
    return isinstance(value, Complex | complex) or (isinstance(value, np.ndarray) and value.dtype.kind == "c")


def from_parts(real: Value, imaginary: Value) -> Complex:
    aligned = align([x if isinstance(x, Symbolic) else np.asarray(x, float) for x in (real, imaginary)])
    grids = np.broadcast_arrays(*(part.columns for part in aligned))
    return Complex(stack([part.rearranged(grid) for part, grid in zip(aligned, grids, strict=True)], -1))


def parts(z: Number) -> tuple[Operand, Operand]:
    if isinstance(z, Phase):
        raise Unsupported(PHASE_AS_NUMBER)
    if isinstance(z, Complex):
        imaginary = select(z.pairs, -1, 1)
        return select(z.pairs, -1, 0), maths.multiply(imaginary, -1) if z.is_conjugate else imaginary
    return (z, np.zeros(())) if isinstance(z, Symbolic) else (np.asarray(z).real, np.asarray(z).imag)


def conjugate(z: Complex) -> Complex:
    return replace(z, is_conjugate=not z.is_conjugate)


def add(left: Number, right: Number) -> Complex:
    phase, turn = (left, right) if isinstance(left, Phase) else (right, left)
    if isinstance(phase, Phase) and not phase.is_imaginary:
        return angle(multiply(_held(phase), _unit(turn)))
    return from_parts(*map(_sum, parts(left), parts(right)))


def subtract(left: Number, right: Number) -> Complex:
    if isinstance(right, Complex):
        return add(left, multiply(right, -1))
    return add(left, maths.multiply(right, -1) if isinstance(right, Symbolic) else np.negative(right))


def multiply(left: Number, right: Number, product: Callable[..., Operand] = maths.multiply) -> Complex:
    """`product` is any function that is linear in each of two real operands."""
    phase, factor = (left, right) if isinstance(left, Phase) else (right, left)
    if isinstance(phase, Phase) and isinstance(factor, int | float | complex) and factor in (-1, 1j, -1j):
        turned = factor * 1j**phase.is_imaginary
        signed = conjugate(phase) if turned.real + turned.imag < 0 else phase
        return Phase(signed.pairs, signed.is_conjugate, bool(turned.imag))
    (a, b), (c, d) = parts(left), parts(right)
    if product is maths.multiply and isinstance(left, Complex) and _is_conjugate_of(left, right):
        return from_parts(power(left), 0)

    def times(x: Operand, y: Operand) -> Operand:
        return np.zeros(()) if _is_zero(x) or _is_zero(y) else product(x, y)

    first, second = times(a, c), times(b, d)
    real = first if _is_zero(second) else maths.subtract(first, second)
    return from_parts(real, _sum(times(a, d), times(b, c)))


def divide(left: Number, right: Number) -> Complex:
    if isinstance(right, Complex):  # by its size twice, as a square would lose the small values
        size = magnitude(right)
        return divide(multiply(left, divide(conjugate(right), size)), size)
    if isinstance(right, Symbolic):
        return from_parts(*(maths.divide(part, right) for part in parts(left)))
    return multiply(left, 1 / np.asarray(right))


def power(z: Complex) -> Operand:
    return maths.add(*(maths.power(select(z.pairs, -1, part), 2) for part in (0, 1)))


def magnitude(z: Complex) -> Symbolic:
    return maths.hypot(*parts(z))


def angle(z: Complex) -> Phase:
    if isinstance(z, Phase):
        raise Unsupported(PHASE_AS_NUMBER)
    return Phase(z.pairs, z.is_conjugate)


def polar(size: Value, phase: Number) -> Complex:
    return multiply(_unit(phase), size)


def exponential(z: Complex) -> Complex:
    if isinstance(z, Phase) and z.is_imaginary:
        return polar(1, replace(z, is_imaginary=False))
    real, imaginary = parts(z)
    assert isinstance(real, Symbolic)
    return polar(maths.activation(real, "exp"), imaginary)


def _unit(phase: Number) -> Number:
    """exp(1j * phase)"""
    if isinstance(phase, Phase) and not phase.is_imaginary:
        real, imaginary = parts(_held(phase))
        nudged = from_parts(maths.add(real, _NUDGE), imaginary)
        return divide(nudged, magnitude(nudged))
    if isinstance(phase, Complex):
        raise Unsupported(PHASE_AS_NUMBER)
    if isinstance(phase, Symbolic):
        return from_parts(maths.activation(phase, "cos"), maths.activation(phase, "sin"))
    return np.asarray(np.exp(1j * np.asarray(phase)))


def _held(phase: Phase) -> Complex:
    return Complex(phase.pairs, phase.is_conjugate)


def _is_conjugate_of(z: Complex, other: Number) -> bool:
    return isinstance(other, Complex) and z.pairs is other.pairs and z.is_conjugate != other.is_conjugate


def _is_zero(x: Operand) -> bool:
    return not isinstance(x, Symbolic) and not x.any()


def _sum(left: Operand, right: Operand) -> Operand:
    return right if _is_zero(left) and not left.ndim else maths.add(left, right)
