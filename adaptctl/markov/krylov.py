"""Iterations for chains too large to eliminate.

Both work on a power of the operator. Several plain steps wipe out the shift's many eigenvalues
near 0 at less cost than orthogonalising would, and leave the few slow modes to a short basis.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adaptctl.arrays import Floats

EPS = float(np.finfo(float).eps)
BASIS_ENTRIES = 60_000_000
POWERS = (7, 13, 29, 59, 127, 251, 509)  # primes, so that one can avoid dividing the period

Step = Callable[[Floats], object]  # overwrites its argument


class Enclosure(NamedTuple):
    """A number, and how far the true one can be from it (round-off apart)."""

    value: float
    error: float = 0.0


def _new_basis(size: int, depth: int) -> Floats:
    return np.empty((max(2, min(depth, size, BASIS_ENTRIES // size - 1)) + 1, size))


def _extend(basis: Floats, hessenberg: Floats, k: int, apply: Step) -> None:
    """Step k of Arnoldi's process."""
    new, old = basis[k + 1], basis[: k + 1]
    new[:] = basis[k]
    apply(new)
    for _ in range(2):
        overlap = old @ new
        new -= overlap @ old
        hessenberg[: k + 1, k] += overlap
        hessenberg[k + 1, k] = length = math.sqrt(new @ new)
        if length > math.sqrt(overlap @ overlap) / 30:  # or else most of it cancelled: go again
            break
    if length > 0:
        new /= length


def _power(step: Step, count: int, deflate: Step | None, offset: Floats | None = None) -> Step:
    def apply(x: Floats) -> None:
        for _ in range(count):
            step(x)
            if offset is not None:
                x += offset
        if deflate is not None:
            deflate(x)

    return apply


def settle(
    step: Step,
    x: Floats,
    offset: Floats | None,
    steps: float,
    *,
    deflate: Step | None = None,
    period: int = 1,
    enough: float = 0.0,
    precision: float = 8 * EPS,
) -> Floats:
    """Overwrite x with the solution of x = step(x) + offset, in about `steps` steps at most.

    `deflate` removes from a change its part along the eigenvalue 1. The work ends once x moves by
    less than `precision` of its length, or no entry by `enough`. The caller judges the result.
    """
    powers = [power for power in POWERS if period % power]
    last, sweeps = math.inf, 0
    before, change = np.empty_like(x), np.empty_like(x)
    while steps > 0:
        before[:] = x
        _power(step, powers[0], None, offset)(x)
        np.subtract(x, before, out=change)
        if deflate is not None:
            deflate(change)
            np.add(before, change, out=x)
        steps, sweeps = steps - powers[0], sweeps + 1
        moved, scale = math.sqrt(change @ change), math.sqrt(x @ x)
        if not moved > precision * scale or (moved < 1e-13 * scale and moved > last / 2):
            break
        if enough and max(change.max(), -change.min()) < enough:
            break
        if sweeps > 2 and moved > last / 8 and steps > 0:
            goal = max(precision * scale / moved / 2, enough / moved / 4, 1e-10)
            used, gain = _gmres(_power(step, powers[0], deflate), change, goal, steps / powers[0])
            np.add(before, change, out=x)
            steps -= used * powers[0]
            if gain > max(goal, 0.01) and len(powers) > 1:
                powers, moved = powers[1:], math.inf
        last = moved
    return x


def _gmres(apply: Step, x: Floats, goal: float, most: float) -> tuple[int, float]:
    """Overwrite x with (I - apply)^-1 x. Returns the applications used and the residual's share."""
    basis = _new_basis(len(x), min(30, math.ceil(most)))
    hessenberg = np.zeros((len(basis), len(basis) - 1))
    length = math.sqrt(x @ x)
    np.divide(x, length, out=basis[0])
    normal = np.eye(1, len(basis))[0]  # to the system's columns: the residual is 1 / its length
    for k in range(1, len(basis)):
        _extend(basis, hessenberg, k - 1, apply)
        if hessenberg[k, k - 1] < 1e-14:
            break
        normal[k] = (normal[k - 1] - normal[:k] @ hessenberg[:k, k - 1]) / hessenberg[k, k - 1]
        if goal * math.sqrt(normal @ normal) >= 1:
            break
    system, wanted = np.eye(k + 1, k) - hessenberg[: k + 1, :k], np.eye(k + 1)[0]
    weights = np.linalg.lstsq(system, wanted, rcond=1e-14)[0]
    gain = float(np.linalg.norm(system @ weights - wanted))
    np.dot(length * weights, basis[:k], out=x)
    return k, gain


def spectral_radius(
    step: Step, deflate: Step, size: int, steps: float, tolerance: float
) -> Enclosure:
    """The largest modulus left after deflation. Its error is an estimate, from the residual."""
    basis = _new_basis(size, 16)
    basis[0] = np.random.default_rng(0).random(size)
    deflate(basis[0])
    for _ in range(2):
        _power(step, 12, deflate)(basis[0])
    power, best = 8, Enclosure(0.0, 1.0)
    while True:
        length = math.sqrt(basis[0] @ basis[0])
        if length < 1e-150:
            return Enclosure(0.0)
        basis[0] /= length
        hessenberg = np.zeros((len(basis), len(basis) - 1))
        for k in range(1, len(basis)):
            _extend(basis, hessenberg, k - 1, _power(step, power, deflate))
            steps -= power
            spent = hessenberg[k, k - 1] <= 1e-13 * np.abs(hessenberg[:k, k - 1]).max()
            if k % 4 and not spent and k < len(basis) - 1 and steps > 0:
                continue
            values, vectors = np.linalg.eig(hessenberg[:k, :k])
            top = int(np.abs(values).argmax())
            value, residual = abs(values[top]), hessenberg[k, k - 1] * abs(vectors[-1, top])
            modulus = float(value ** (1 / power))
            error = float((value + residual) ** (1 / power)) - modulus
            best = Enclosure(min(modulus, 1.0), error)
            if error <= tolerance or spent or steps <= 0:
                return best
        leading = vectors[:, np.abs(values) >= 0.9 * value]
        basis[0] = (leading.real + leading.imag / 2).sum(axis=1) @ basis[:-1]
        if value > 1e-6 and power < 1024:
            power *= 2
