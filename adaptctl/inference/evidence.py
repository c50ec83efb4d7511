"""What each row of a log says about the state behind it.

Rows that say the same share a symbol, so categorical outputs and counts need only a small table of
likelihoods, and the sweeps never see the output family.
"""

import math
from typing import Self

import numpy as np

from adaptctl._numba.jit import kernel
from adaptctl.arrays import Floats, Int32s
from adaptctl.inference.log import UNKNOWN, Log
from adaptctl.model import families
from adaptctl.model.families import CATEGORICAL
from adaptctl.model.families.contract import EmissionSums
from adaptctl.model.likelihood import log_likelihoods
from adaptctl.model.logarithms import LOG_LEAST_LIKELIHOOD
from adaptctl.model.model import Parameters


@kernel
def _add_scores(parameters: Parameters, outputs: Floats, weights: Floats, out: Floats) -> None:
    _, rows, family, noise = parameters
    for j in range(out.shape[0]):
        for c in range(out.shape[1]):
            for k in range(outputs.size):
                out[j, c] += weights[k, j] * families.score(
                    family, rows[0, j], noise, outputs[k], c
                )


@kernel
def _number_outputs(
    outputs: Floats, controls: Int32s, tables: int, width: int, symbols: Int32s, repeats: Floats
) -> None:
    """The symbol is table * width + output, and the last one stands for no evidence."""
    for t in range(outputs.size):
        table = controls[t] if tables > 1 else 0
        silent = math.isnan(outputs[t]) or table == UNKNOWN
        symbol = tables * width if silent else table * width + int(outputs[t])
        symbols[t] = symbol
        repeats[symbol] += 1.0


class Evidence:
    """Symbol k stands for `outputs[k]` under the emission table `tables[k]`.

    The first `n_observed` symbols have an output. `states[k]`, if given, is the state seen.
    """

    def __init__(self, log: Log, parameters: Parameters) -> None:
        tables, self.size, width = parameters.emission.shape
        self.states: Int32s | None = None
        self.family = families.FAMILIES[parameters.family]
        if parameters.family == CATEGORICAL:
            self._number_codes(log.outputs, log.controls, tables, np.arange(float(width)))
        elif self.family.whole and (top := np.fmax.reduce(log.outputs, initial=0.0)) < len(log):
            self._number_codes(log.outputs, log.controls, 1, np.arange(top + 1))
        else:
            self._number_rows(log.outputs)
        if log.states is not None:
            self._add_states(log.states)

    def _number_codes(self, outputs: Floats, controls: Int32s, tables: int, values: Floats) -> None:
        self.n_observed = tables * len(values)
        self.outputs = np.append(np.tile(values, tables), np.nan)
        self.tables = np.arange(self.n_observed + 1, dtype=np.int32) // len(values) % tables
        self.symbols, self.repeats = np.empty(len(outputs), np.int32), np.zeros(self.n_observed + 1)
        _number_outputs(outputs, controls, tables, len(values), self.symbols, self.repeats)

    def _number_rows(self, outputs: Floats) -> None:
        missing = np.isnan(outputs)
        self.n_observed = len(outputs) - int(np.count_nonzero(missing))
        if self.n_observed == len(outputs):
            self.outputs, self.symbols = outputs, np.arange(len(outputs), dtype=np.int32)
        else:
            self.outputs = np.append(outputs[~missing], np.nan)
            self.symbols = np.cumsum(~missing, dtype=np.int32) - 1
            self.symbols[missing] = self.n_observed
        self.tables = np.zeros(len(self.outputs), np.int32)
        self.repeats = np.broadcast_to(1.0, self.outputs.shape)  # no evidence weighs nothing

    def _add_states(self, states: Int32s) -> None:
        pairs = self.symbols.astype(np.int64) * (self.size + 1) + states + 1
        distinct, symbols, repeats = np.unique(pairs, return_inverse=True, return_counts=True)
        old, seen = np.divmod(distinct, self.size + 1)
        self.symbols, self.repeats = symbols.astype(np.int32), repeats.astype(float)
        self.outputs, self.tables = self.outputs[old], self.tables[old]
        self.states = (seen - 1).astype(np.int32)
        self.n_observed = int(np.count_nonzero(old < self.n_observed))

    def __len__(self) -> int:
        return len(self.outputs)

    def twin(self) -> Self:
        """For another thread. This kind has no buffers."""
        return self

    def log_likelihoods(self, parameters: Parameters) -> Floats:
        """(symbols, N)."""
        table = log_likelihoods(parameters, self.tables, self.outputs)
        if self.states is not None:
            seen = self.states[:, None]
            table[(seen != UNKNOWN) & (seen != np.arange(self.size))] = -np.inf
        return table

    def write_likelihoods(self, parameters: Parameters, out: Floats) -> float:
        """Fill `out` with rows scaled to a maximum of 1, and return the log-likelihood scaled away.

        A family's short cut does the same in logarithms, none below LOG_LEAST_LIKELIHOOD.
        """
        given = parameters.emission[0], parameters.noise, self.outputs[: self.n_observed]
        offset = self.family.write_exponents(*given, out) if self.states is None else None
        if offset is not None:
            out[self.n_observed :] = 0.0
            np.exp(out, out=out)
            return offset
        table = self.log_likelihoods(parameters)
        possible, peaks = table > -np.inf, table.max(axis=1)
        peaks[peaks == -np.inf] = 0.0
        gaps = np.maximum(table - peaks[:, None], LOG_LEAST_LIKELIHOOD)
        out[:, : self.size] = np.exp(gaps) * possible
        return float(peaks @ self.repeats)

    def expect(self, parameters: Parameters, weights: Floats) -> EmissionSums:
        """What the emission's M-step needs, from each symbol's expected visits to each state."""
        outputs, visits = self.outputs[: self.n_observed], weights[: self.n_observed, : self.size]
        if own := self.family.expect(parameters.emission[0], parameters.noise, outputs, weights):
            return own
        totals = np.zeros(parameters.emission.shape)
        if parameters.family == CATEGORICAL:
            places = self.tables[: self.n_observed], outputs.astype(int)
            np.add.at(totals.transpose(0, 2, 1), places, visits)
            return EmissionSums(totals.sum(axis=2), totals)
        _add_scores(parameters, outputs, weights, totals[0])
        return EmissionSums(visits.sum(axis=0)[None], totals)
