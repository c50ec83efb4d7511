"""Several ascents side by side, of which the hopeless are dropped once they grow costly.

A start may lag for long and then leap, so each gets a fixed amount of work, which on most logs
takes it to its top. The best of those still climbing then go on, if they may catch up.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import tee
from typing import NamedTuple

from adaptctl.estimation.batch.baum_welch import Ascent
from adaptctl.estimation.batch.cores import Sweepers, Swept
from adaptctl.inference.smoothing import Inference

SCREENING = 1e-3  # starts are compared at this tolerance, and only the leader is finished
ALLOWANCE = 4e9  # `Inference.work` for each start: 300 sweeps of 20 states and 20,000 rows
FEWEST_SWEEPS = 250  # that tell one start from another
HOPE = 2.0  # a start may yet gain this many times what the later half of its sweeps did
PLACES = (4, 2, 1)  # for those that chase the leader, round by round
TURN = 4  # sweeps

Merit = tuple[int, float]  # how sound an ascent's end is, and then its log-likelihood


class _Leg(NamedTuple):
    ascent: Ascent
    tolerance: float
    until: int  # sweeps
    turn: int


@dataclass(frozen=True)
class Race:
    sweepers: Sweepers
    tolerance: float
    merit: Callable[[Ascent], Merit]

    @property
    def screening(self) -> float:
        return max(SCREENING, self.tolerance)

    @property
    def allowance(self) -> int:
        """In sweeps, for each start."""
        return max(FEWEST_SWEEPS, int(ALLOWANCE / self.sweepers.inference.work))

    def _run(self, legs: Iterable[_Leg], count: int, stage: str) -> None:
        def turn(own: Inference, leg: _Leg, swept: Swept) -> bool:
            ascent, tolerance, until, sweeps = leg
            ascent.climb(own, tolerance, min(len(ascent.history) + sweeps, until), swept)
            return ascent.converged or len(ascent.history) >= until or not ascent.sweeps_left

        self.sweepers.take_turns(turn, legs, count, stage)

    def chase(self, leader: Ascent, chasers: Sequence[Ascent], sweeps: int, stage: str) -> None:
        """So many more for each chaser. The leader would end alone, so it gets as many as all."""
        share = len(chasers)
        legs = [_Leg(leader, self.tolerance, len(leader.history) + share * sweeps, share * TURN)]
        legs += [_Leg(a, self.screening, len(a.history) + sweeps, TURN) for a in chasers]
        self._run(legs, len(legs), stage)

    def hopeful(self, ascents: Iterable[Ascent], leader: Ascent) -> list[Ascent]:
        """The others that still climb, and fast enough to reach it. The highest come first."""

        def hope(ascent: Ascent) -> Merit:
            (soundness, value), history = self.merit(ascent), ascent.history
            return soundness, value + HOPE * (value - history[len(history) // 2])

        able = [a for a in ascents if a is not leader and a.sweeps_left and not a.converged]
        goal = self.merit(leader)
        return sorted((a for a in able if hope(a) >= goal), key=self.merit, reverse=True)

    def heat(self, starts: Iterable[Ascent], count: int) -> list[Ascent]:
        """Where they ended or were dropped. Later ones are drawn while the first climb."""
        (starts, drawn), sweeps = tee(starts), self.allowance
        self._run((_Leg(a, self.screening, sweeps, TURN) for a in starts), count, "Fitting")
        ascents, sweeps = list(drawn), sweeps // 2
        for places in PLACES:
            leader = max(ascents, key=self.merit)
            if not (chasers := self.hopeful(ascents, leader)[:places]):
                break
            self.chase(leader, chasers, sweeps, "Fitting from the best starts")
            sweeps += sweeps // 2
        return ascents

    def finish(self, ascents: Sequence[Ascent]) -> Ascent:
        """The best of them, once each is at its top."""
        legs = [_Leg(a, self.tolerance, len(a.history) + a.sweeps_left, TURN) for a in ascents]
        self._run(legs, len(legs), "Finishing the fit")
        return max(ascents, key=self.merit)
