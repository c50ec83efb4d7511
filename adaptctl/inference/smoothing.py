"""The likelihood of a log and the states behind it, under given parameters.

The start of a sequence counts as a move by a matrix whose rows all equal the initial distribution.
So several sequences are one long one, and the sweeps know nothing of them.
"""

import math
from copy import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from adaptctl._numba.simd import aligned_zeros, padded
from adaptctl.arrays import Floats, Int32s, Ints
from adaptctl.errors import InputError
from adaptctl.inference.evidence import Evidence
from adaptctl.inference.forward_backward import (
    CHECK,
    DROP,
    NARROW,
    RAISE,
    STRETCH,
    sweeps,
    tile_for,
)
from adaptctl.inference.forward_backward_logs import log_backward, log_forward
from adaptctl.inference.log import UNKNOWN, Log
from adaptctl.inference.passage import Passage
from adaptctl.inference.viterbi import viterbi
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.families.contract import EmissionSums
from adaptctl.model.model import Parameters

MAX_CELLS = 250_000_000  # rows times states; a fit holds up to three such tables of floats


class ImpossibleRow(InputError):
    """The log has probability 0 under these parameters."""


class Expectation(NamedTuple):
    """The E-step's answer."""

    log_likelihood: float
    transitions: Floats  # (P, N, N) expected moves
    first: Floats  # (N,) expected first states
    emission: EmissionSums


def check_cells(rows: int, states: int) -> None:
    if rows * padded(states) > MAX_CELLS:
        raise InputError(
            f"a log of {rows:,} rows is too long for {states:,} states: the limit is "
            f"{MAX_CELLS // padded(states):,} rows. Use a part of it, or fewer states"
        )


def evidence_of(log: Log, like: Parameters) -> Evidence:
    if log.outputs.ndim == 1:
        return Evidence(log, like)
    from adaptctl.inference.sensor_evidence import SensorEvidence

    return SensorEvidence(log, like)


class Inference:
    """One log, and the buffers to sweep it again and again with parameters of one shape.

    `initial` is the distribution behind each sequence's first output. With `moves_first` it is
    that before the first control instead, in the sequences that record that control.
    """

    def __init__(
        self,
        log: Log,
        like: Parameters,
        moves_first: bool = False,
        evidence: Evidence | None = None,
    ) -> None:
        controls, self.size, _ = like.transition.shape
        check_cells(len(log), self.size)
        self.log, self.evidence = log, evidence_of(log, like) if evidence is None else evidence
        self._moves_first = moves_first
        self._moves = log.controls.copy()
        self._moves[log.starts] = controls + (log.controls[log.starts] + 1 if moves_first else 0)
        height, width = tile_for(self.size)
        self._sweeps = sweeps(height, width)
        self._observed = log.fully_observed
        n, stack = padded(self.size), controls + 1 + controls * moves_first
        self._passage = None
        if log.gaps is not None or log.ends is not None:
            self._passage = Passage(log, self._moves, controls, self.size)
            self._plain, self._moves = np.zeros((stack, self.size, self.size)), self._passage.moves
            if (stack := len(self._passage)) * n * n > MAX_CELLS // 4:
                raise InputError(
                    f"time: {stack:,} different gaps are too many for {self.size} states: the "
                    f"limit is {MAX_CELLS // (4 * n * n):,}. Round the times"
                )
        self._likelihoods = aligned_zeros(len(self.evidence), n)
        self._stack, self._transposed, self._counts = aligned_zeros(3, stack, n, n)
        self._work = aligned_zeros(1 + STRETCH, n)
        self._tiles = np.zeros((2, stack, n // width, n // height + 1), np.int32)
        self.cells = len(log) * n
        per_row = 100 + (0 if self._observed else n**2) + 20 * n * len(self.evidence) // len(log)
        # Of a sweep, in about the time of one multiplication on lanes.
        self.work = len(log) * (per_row + like.emission.size * (log.outputs.ndim > 1))
        self.overhead = 5e5 if like.family == CATEGORICAL else 1.25e6  # of the Python around it

    def twin(self) -> Self:
        """The same with buffers of its own, so that another thread can sweep meanwhile."""
        other = copy(self)
        for name in ("_likelihoods", "_stack", "_transposed", "_counts", "_work"):
            setattr(other, name, aligned_zeros(*getattr(self, name).shape))
        for name in ("_filters", "_weights"):
            vars(other).pop(name, None)
        other.evidence, other._tiles = self.evidence.twin(), self._tiles.copy()
        if self._passage is not None:
            other._passage, other._plain = copy(self._passage), self._plain.copy()
        return other

    @cached_property
    def _filters(self) -> tuple[Floats, Floats]:
        return aligned_zeros(len(self.log) + 1, padded(self.size)), np.empty(len(self.log))

    @cached_property
    def _order(self) -> Int32s:
        """The rows of each stretch, sorted by their moves. Narrow sweeps need none."""
        rows = np.arange(len(self.log) * (self.size > NARROW))
        keys = rows // STRETCH * len(self._stack) + self._moves[: rows.size]
        return keys.argsort(kind="stable").astype(np.int32)

    @cached_property
    def _weights(self) -> Floats:
        """Where no symbol recurs, they replace the likelihoods, which spares the cache a table."""
        once = np.array_equal(self.evidence.symbols, np.arange(len(self.evidence)))
        return self._likelihoods if once else aligned_zeros(*self._likelihoods.shape)

    def log_likelihood(self, parameters: Parameters, initial: Floats) -> float:
        """-inf for a log that is impossible."""
        matrices = self._matrices(parameters, initial)
        buffers = aligned_zeros(2, padded(self.size)), np.empty(2)
        value = self._forward(parameters, matrices, *buffers, keep=1)
        try:
            return self._log_forward(parameters, matrices)[0] if math.isnan(value) else value
        except ImpossibleRow:
            return -math.inf

    def filtered(self, parameters: Parameters, initial: Floats) -> Floats:
        """(rows, N): the belief in the state behind each output, given the rows up to it."""
        matrices = self._matrices(parameters, initial)
        # A path that does not matter in the end may still have led for a while.
        if math.isnan(self._forward(parameters, matrices, *self._filters, may_drop=False)):
            return np.exp(self._log_forward(parameters, matrices)[1][1:])
        beliefs = self._filters[0][1:, : self.size]
        return beliefs / beliefs.sum(axis=1, keepdims=True)

    def smoothed(self, parameters: Parameters, initial: Floats) -> Floats:
        """(rows, N): the same, given the whole log."""
        beliefs = aligned_zeros(len(self.log), padded(self.size))
        self._smooth(parameters, initial, np.arange(len(self.log), dtype=np.int32), beliefs)
        return beliefs[:, : self.size] / beliefs.sum(axis=1, keepdims=True)

    def most_likely(self, parameters: Parameters, initial: Floats) -> Ints:
        """The likeliest whole path of states (Viterbi)."""
        log_a = self._log_matrices(self._matrices(parameters, initial))
        scores, path = np.zeros((len(self.log) + 1, self.size)), np.zeros(len(self.log), np.int64)
        log_b = self.evidence.log_likelihoods(parameters)
        viterbi(log_a, self._moves, log_b, self.evidence.symbols, scores, path)
        if (impossible := np.isnan(scores[:, 0])).any():
            raise impossible_row(self.log, int(impossible.argmax()) - 1)
        return path

    def expect(self, parameters: Parameters, initial: Floats) -> Expectation:
        smooth = self._count if self._observed else self._smooth
        value, counts = smooth(parameters, initial, self.evidence.symbols, self._weights)
        counts = counts if self._passage is None else self._passage.counts(counts)
        controls = len(parameters.transition)
        emission = self.evidence.expect(parameters, self._weights)
        return Expectation(value, counts[:controls], counts[controls].sum(axis=0), emission)

    def steps(self, parameters: Parameters, initial: Floats) -> tuple[Floats, Int32s]:
        """Matrices, and the one by which each row is reached, given what it shows of an end."""
        return self._matrices(parameters, initial)[:, : self.size, : self.size].copy(), self._moves

    def _matrices(self, parameters: Parameters, initial: Floats) -> Floats:
        """The transition matrices, then those that start a sequence."""
        transition, n = parameters.transition, self.size
        firsts = np.vstack([initial, initial @ transition]) if self._moves_first else initial[None]
        matrices = self._stack if self._passage is None else self._plain
        matrices[: len(transition), :n, :n] = transition
        matrices[len(transition) :, :n, :n] = firsts[:, None]
        if self._passage is not None:
            self._stack[:, :n, :n] = self._passage.matrices(matrices)
        return self._stack

    def _log_matrices(self, matrices: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(matrices[:, : self.size, : self.size], order="C")

    def _forward(
        self,
        parameters: Parameters,
        matrices: Floats,
        x: Floats,
        scales: Floats,
        keep: int = -1,
        may_drop: bool = True,
    ) -> float:
        """NaN where rescaling is not enough."""
        b, symbols = self._likelihoods, self.evidence.symbols
        offset = self.evidence.write_likelihoods(parameters, b)
        chain = matrices, self._tiles[0], self._moves

        def sweep(faint: int) -> float:
            x[0] = 0.0
            x[0, 0] = 1.0
            return self._sweeps.forward(*chain, b, symbols, x, scales, keep, faint)

        value = sweep(CHECK)
        if math.isnan(value) and may_drop:
            high, low = sweep(RAISE), sweep(DROP)
            value = low if high - low < 1e-12 else math.nan
        return offset + value if math.isfinite(offset + value) else math.nan

    def _log_forward(self, parameters: Parameters, matrices: Floats) -> tuple[float, Floats]:
        log_x, log_z = np.empty((len(self.log) + 1, self.size)), np.empty(len(self.log))
        log_x[0] = -math.log(self.size)
        log_a, log_b = self._log_matrices(matrices), self.evidence.log_likelihoods(parameters)
        row = log_forward(log_a, self._moves, log_b, self.evidence.symbols, log_x, log_z)
        if row >= 0:
            raise impossible_row(self.log, row)
        return float(log_z.sum()), log_x

    def _smooth(
        self, parameters: Parameters, initial: Floats, targets: Int32s, weights: Floats
    ) -> tuple[float, Floats]:
        """The log-likelihood and expected moves. weights[k] sums the beliefs with target k."""
        matrices, n = self._matrices(parameters, initial), self.size
        (x, scales), moves = self._filters, self._moves
        transposed, counts, work = self._transposed, self._counts, self._work
        counts.fill(0.0)
        work.fill(0.0)
        value = self._forward(parameters, matrices, x, scales)
        if math.isnan(value):
            value, log_x = self._log_forward(parameters, matrices)
            work[0, :n], weights[...] = np.exp(log_x[-1]), 0.0
            log_backward(self._log_matrices(matrices), moves, targets, log_x, work, counts, weights)
        else:
            transposed[...] = matrices.transpose(0, 2, 1)
            work[0] = 1 / x[-1].sum()
            b, symbols = self._likelihoods, self.evidence.symbols
            chain = transposed, self._tiles, moves, self._order
            if kept := weights is not b:
                weights.fill(0.0)
            sums = counts, weights, targets, float(kept)
            self._sweeps.backward(*chain, b, symbols, x, scales, work, *sums)
            counts *= matrices
        return value, counts[:, :n, :n].copy()

    def _count(
        self, parameters: Parameters, initial: Floats, targets: Int32s, weights: Floats
    ) -> tuple[float, Floats]:
        """`_smooth` for a log whose states were all observed."""
        states = self.log.states
        assert states is not None and (states != UNKNOWN).all()
        log_a = self._log_matrices(self._matrices(parameters, initial))
        steps = np.ravel_multi_index((self._moves, np.roll(states, 1), states), log_a.shape)
        terms = log_a.ravel()[steps] + self.evidence.log_likelihoods(parameters)[targets, states]
        if terms.min() == -np.inf:
            raise impossible_row(self.log, int(terms.argmin()))
        weights.fill(0.0)
        np.add.at(weights, (targets, states), 1.0)
        counts = np.bincount(steps, minlength=log_a.size).reshape(log_a.shape)
        return float(terms.sum()), counts.astype(float)


def impossible_row(log: Log, row: int) -> ImpossibleRow:
    return ImpossibleRow(
        f"{log.place(row)}: is impossible under the model, given the rows before it. "
        "A zero in a guess is structure and stays zero: correct the row, or make the zero a "
        "small positive number"
    )
