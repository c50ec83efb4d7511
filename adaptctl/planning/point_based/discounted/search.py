"""Heuristic search from one belief, which closes both bounds on its discounted cost.

The search goes in rounds, and no round depends on the budget. So more effort continues the same
search, and since each bound only tightens from round to round, it only tightens with effort.
Once it has done some work, each round has two halves that can run on two cores.
"""

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.model.moves import Moves
from adaptctl.planning.point_based.discounted import upkeep
from adaptctl.planning.point_based.discounted.blocks import (
    NONE,
    Belief,
    new_blocks,
    new_images,
    part_of,
)
from adaptctl.planning.point_based.discounted.evaluation import held_values
from adaptctl.planning.point_based.discounted.nodes import new_nodes, plan_q
from adaptctl.planning.point_based.discounted.plan import Plan
from adaptctl.planning.point_based.discounted.points import LowerBound
from adaptctl.planning.point_based.discounted.prover import Prover, replay
from adaptctl.planning.point_based.discounted.trials import Aims, new_path, run_trials
from adaptctl.planning.point_based.fast_informed_bound import informed_limit
from adaptctl.planning.problem import Problem, stage_weights
from adaptctl.progress import Progress, silent
from adaptctl.threads import ordered_map

ROUND, LEAST_ROUND, MOST_ROUND = 0.03, 3e5, 5e7  # a share of the work so far, within limits
CALLS = 100_000  # the work that a round's Python is worth
AIM = 0.5  # the share of the present gap that a proving trial sets out to reach
NEGLIGIBLE = 0.05  # the share of the present gap at which a walk ends
CUTOFF = 2e-3  # of a belief's mass, at the first gap; it shrinks with the gap
GAIN = 1e-4  # of the gap: the least for which a node is added
FADING = 0.8  # of witnesses, at each pruning
WIDTH = 4.0  # a block's table holds this many nodes times the root of its backups
OTHER_BELIEFS = 50
UNRESOLVED = 1e-11  # of a value that penalties make large: no search closes a gap below this
WALKS, PROOFS, LOOPS, CORNERS = range(4)  # the turns
SHARES = (1.0, 1.0, 0.5, 0.1)  # of the work
ALONE = 1e8  # work; until then the bounds change too fast for either to use a copy of the other
REPLAYS = 0.4  # the most of the plan's half that goes to the prover's beliefs


class DiscountedSearch:
    """Costs are centred, as in `problem`."""

    def __init__(self, problem: Problem, moves: Moves, root: Floats, tolerance: float) -> None:
        cost, discount = stage_weights(problem, 0)[1], problem.discount
        self._relative, self._tolerance = problem.scale.relative, tolerance
        self._states, self._worst = root.size, float(cost.max()) / (1 - discount)
        self._held = held_values(moves, cost, discount, tolerance / 10, self._relative > 0)
        self.blocks, home = new_blocks(moves, problem.emission, cost, discount, root)
        self.below = LowerBound(self.blocks, informed_limit(problem, moves, tolerance / 10))
        self.nodes, self._table = new_nodes(self.blocks)
        self._images, self._path = new_images(self.blocks), new_path(self.blocks)
        self._plan = self.blocks, self.nodes, self._table, self._images
        upkeep.seed(self.blocks, self.nodes, self._table, self._held)
        self._root, self._listed = part_of(self.blocks, root, home), 0
        self._random, self._had = np.random.default_rng(0), np.zeros(len(SHARES))
        self._prover: Prover | None = None
        self._last = [0] * len(SHARES)  # the work of each turn
        self._first_gap = float(np.ptp(self.bounds()))

    @property
    def work(self) -> int:
        return int(self._images.work[0] + self.below.images.work[0])

    def bounds(self, belief: Belief | None = None) -> tuple[float, float]:
        """On the least cost, by default from the start."""
        plan_q(*self._plan, belief or self._root)
        return float(self.below.least_q(belief or self._root).min()), float(self.nodes.q.min())

    def needed(self) -> Ints:
        """The best nodes after the start, for every control and output."""
        plan_q(*self._plan, self._root)
        return self.nodes.choice[self.nodes.choice != NONE].astype(np.int64)

    def _prune(self, fading: float) -> None:
        upkeep.pass_on_witnesses(*self._plan, fading)
        widths = 16 + WIDTH * np.sqrt(self._path.visits)
        upkeep.prune(self.nodes, self._table, self.needed(), widths)
        self._listed = int(self._table.filled.sum())
        self._images.work[0] += 2 * CALLS + self._table.first_row[self._table.size[0]] * 60

    def _fullness(self) -> float:
        nodes, size = self.nodes, self.nodes.size[0]
        return float(max(size / nodes.block.size, nodes.place[size] / nodes.vectors.size))

    def _aims(self, gap: float, proving: bool, work: int) -> Aims:
        aim = max(AIM * gap, 0.9 * self._tolerance) if proving else NEGLIGIBLE * gap
        cutoff = 0.0 if self._relative else CUTOFF * min(1.0, gap / (self._first_gap or gap))
        least_gain = GAIN * gap * min(1.0, 100 * (1 - self.blocks.discount))
        return Aims(aim, cutoff, least_gain, int(self._images.work[0]) + work)

    def _improve(self, turn: int, root: Belief, gap: float, work: int) -> None:
        """One turn that changes the plan. Beside a prover, that of proofs replays its trials."""
        began, prover = int(self._images.work[0]), self._prover
        aims = self._aims(gap, turn == PROOFS, work)
        if turn == LOOPS:
            self._prune(1.0)
            upkeep.close_loops(*self._plan, aims.cutoff, 0.003 * gap)
        elif prover and turn == PROOFS:
            replay(*self._plan, prover.notes, self._path.visits, aims)
        else:
            points = (prover or self.below).points
            state = self.blocks, self.nodes, self._table, points, self._images, self._path
            run_trials(*state, root, aims, turn == PROOFS)
        if turn == LOOPS or self._table.filled.sum() > 1.3 * self._listed + 16:
            self._prune(FADING)
        self._images.work[0] += CALLS
        self._last[turn] = int(self._images.work[0]) - began
        self._had[turn] += self._last[turn] / SHARES[turn]

    def _round(self, root: Belief, gap: float) -> None:
        began, turn = self.work, int(self._had.argmin())
        work = int(np.clip(ROUND * began, LEAST_ROUND, MOST_ROUND))
        if began >= ALONE:
            self._round_in_halves(root, gap, work // 2)
        elif turn == CORNERS:
            self.below.raise_corners(work)
            self._images.work[0] += CALLS
            self._had[turn] += (self.work - began) / SHARES[turn]
        else:
            self._improve(turn, root, gap, work)

    def _round_in_halves(self, root: Belief, gap: float, work: int) -> None:
        """Each gets `work`, or more if closing loops would take that."""
        self._prover = prover = self._prover or Prover(self.blocks, self.below, self._table)
        prover.exchange()
        loops, replays = bool(self._had[LOOPS] < self._had[WALKS]), int(REPLAYS * work)
        work = max(work, loops * (self._last[PROOFS] + self._last[LOOPS]))
        done, aims = self._images.work, self._aims(gap, True, work)

        def plan() -> None:
            self._improve(PROOFS, root, gap, replays)
            if loops:
                self._improve(LOOPS, root, gap, work)
            while done[0] < aims.until:
                self._improve(WALKS, root, gap, int(aims.until - done[0]))

        ordered_map(lambda half: half(), [plan, lambda: prover.run(root, aims, work)])

    def _close(self, root: Belief, budget: float, progress: Progress) -> bool:
        """Whether the gap at `root` came within the tolerance."""
        while True:
            low, high = self.bounds(root)
            if high - low - UNRESOLVED * self._relative * abs(low) <= self._tolerance:
                return True
            if self._fullness() > 0.9:
                upkeep.collect(self.nodes, self._table)
                if self._fullness() > 0.8:
                    return False
            if self.work >= budget:
                return False
            progress("Searching for a plan", self.work, budget)
            self._round(root, high - low)

    def run(self, budget: float, progress: Progress = silent) -> None:
        """Search until the gap at the start is within the tolerance, or the work passes `budget`.

        Where one block has all the states, a little of the work left goes to other beliefs.
        """
        states = self._states
        if not self._close(self._root, budget, progress) or self.blocks.start[1] < states:
            return
        spare = min(budget / 2, self.work + budget / 100)
        for _ in range(OTHER_BELIEFS):
            weights = self._random.random(states) ** self._random.choice([1, 4, 64]) + 1e-99
            if not self._close(part_of(self.blocks, weights / weights.sum(), 0), spare, silent):
                break

    def plan(self) -> Plan:
        """The nodes in the table, and those to which they lead."""
        self._prune(1.0)
        successor = self.nodes.successor[: self.nodes.size[0]]
        kept = np.flatnonzero(upkeep.reachable(successor, upkeep.listed(self.nodes)))
        return Plan(self.blocks, self.nodes, kept, self._held, self._worst)
