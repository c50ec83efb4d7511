"""The E-step of a model whose states have stages, in terms of the states."""

from dataclasses import replace
from typing import Self

import numpy as np

from adaptctl._numba.simd import aligned_zeros, padded
from adaptctl.arrays import Floats
from adaptctl.inference.evidence import Evidence
from adaptctl.inference.log import Log
from adaptctl.inference.smoothing import Expectation, Inference, evidence_of
from adaptctl.model.families.contract import EmissionSums
from adaptctl.model.model import Parameters
from adaptctl.model.stages import Stages


class _SharedEvidence(Evidence):
    """Each stage has its state's."""

    def __init__(self, by_state: Evidence, stages: Stages) -> None:
        self.symbols, self.outputs = by_state.symbols, by_state.outputs
        self._by_state, self._stages = by_state, stages
        self._table = aligned_zeros(len(by_state), padded(len(stages.counts)))

    def twin(self) -> Self:
        return type(self)(self._by_state.twin(), self._stages)

    def log_likelihoods(self, parameters: Parameters) -> Floats:
        return self._by_state.log_likelihoods(parameters).take(self._stages.owner, axis=1)

    def write_likelihoods(self, parameters: Parameters, out: Floats) -> float:
        offset, owner = (
            self._by_state.write_likelihoods(parameters, self._table),
            self._stages.owner,
        )
        out[:, : len(owner)] = self._table[:, owner]
        return offset

    def expect(self, parameters: Parameters, weights: Floats) -> EmissionSums:
        owner = self._stages.owner
        np.matmul(weights[:, : len(owner)], np.eye(self._table.shape[1])[owner], out=self._table)
        return self._by_state.expect(parameters, self._table)


def entries(stages: Stages, from_new: bool) -> Floats:
    """(N, stages): where in its state a sequence begins; in the first stage, or in any."""
    if from_new:
        return np.eye(len(stages.owner))[stages.first]
    return np.eye(len(stages.counts))[stages.owner].T / stages.counts[:, None]


class StagedInference(Inference):
    """Parameters, `initial` and the expectations are by state; transitions are `per_stage`."""

    def __init__(self, log: Log, like: Parameters, stages: Stages, from_new: bool) -> None:
        self.stages, self.entries = stages, entries(stages, from_new)
        among_stages = replace(log, terminal=tuple(stages.first[list(log.terminal)]))
        evidence = _SharedEvidence(evidence_of(log, like), stages)
        super().__init__(among_stages, self._among_stages(like), evidence=evidence)
        self.log = log

    def _among_stages(self, parameters: Parameters) -> Parameters:
        return parameters._replace(transition=self.stages.transition(parameters.transition))

    def _matrices(self, parameters: Parameters, initial: Floats) -> Floats:
        return super()._matrices(self._among_stages(parameters), initial @ self.entries)

    def expect(self, parameters: Parameters, initial: Floats) -> Expectation:
        value, moves, first, emission = super().expect(parameters, initial)
        draws = self.stages.draws(moves, parameters.transition)
        return Expectation(value, draws, np.add.reduceat(first, self.stages.first), emission)
