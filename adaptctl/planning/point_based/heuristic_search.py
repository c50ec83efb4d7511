"""Heuristic search from one belief, which closes both bounds on its value.

Two kinds of trial take most of the work. A *planning* trial follows the plan, with detours, and
improves only the plan. A *proving* trial follows the most hopeful control to the widest gap, as in
Smith and Simmons's HSVI, and improves both bounds. Each stage of the horizon has
a layer.
"""

import math
from collections.abc import Callable

import numpy as np

from adaptctl.arrays import Floats, Ints
from adaptctl.planning.point_based.alpha_vectors import collect, seed_layer
from adaptctl.planning.point_based.backups import CALL, Backups
from adaptctl.planning.point_based.fast_informed_bound import (
    centred_costs,
    informed_stages,
)
from adaptctl.planning.point_based.sawtooth_bound import SawtoothBound
from adaptctl.planning.point_based.successors import Factors
from adaptctl.planning.problem import Problem
from adaptctl.planning.scale import certainty_equivalent
from adaptctl.progress import Progress, silent

MAX_TABLE_ENTRIES = 16_000_000
MAX_NODE_ENTRIES = 20_000_000
MAX_WIDTH = 4096
FADING = 0.02
MAX_SWEPT = 256
OTHER_BELIEFS = 50
UNRESOLVED = 1e-11  # of a value that penalties make large: no search closes a gap below this
AIM = 0.8  # the share of the present gap that a proving trial sets out to reach
ASTRAY = 0.15  # the share of planning trials that start from some other belief
# Shares of the work.
PLANNING, PROVING, SWEEPING, CORNERS = 1.0, 1.0, 0.7, 0.2


def table_width(problem: Problem, layers: int) -> int:
    """The most vectors that a layer can search."""
    return max(2, min(MAX_WIDTH, MAX_TABLE_ENTRIES // (layers * (problem.final.size + 2))))


class HeuristicSearch:
    """Both bounds on the first `layers` steps, given the exact vectors and controls of the next."""

    def __init__(self, problem: Problem, layers: int, known: tuple[Floats, Ints]) -> None:
        self._scale, self._discount, self.layers = problem.scale, problem.discount, layers
        factors = Factors(problem)
        informed = np.array(informed_stages(problem, range(layers), known[0], factors))
        _, states, outputs = problem.emission.shape
        self._widest = max(table_width(problem, layers + 1), len(known[0]))
        nodes = max(MAX_NODE_ENTRIES // (states + outputs + 20), 2 * layers + len(known[0]))
        self._above = Backups(problem, factors, layers + 1, self._widest, nodes)
        seed_layer(self._above.nodes, self._above.tables, layers, *known)
        self._sawtooth = SawtoothBound(informed, factors.images, outputs)
        self._random = np.random.default_rng(0)
        self._corner, self._swept = 0, 2
        self._reach = 1  # the steps of a walk; costs further on hardly bear on the present gap
        for layer in reversed(range(layers)):
            self._improve(layer, np.full(states, 1 / states), prove=False)

    def _improve(self, layer: int, sigma: Floats, prove: bool) -> None:
        self._above.look(layer, layer, sigma)
        self._above.improve(layer, layer, layer + 1)
        if prove:
            self._sawtooth.store(layer, sigma, self._least_q(layer, self._above.tables.q.min()))
            self._above.work += 8 * CALL

    def _least_q(self, layer: int, ceiling: float) -> Floats:
        """Bounds from below on Q at the sigma last looked at."""
        above = self._above
        if layer + 1 == self.layers:
            after = [above.values_after(u, self.layers).sum() for u in range(above.controls)]
            return above.images.immediate + after
        above.work += CALL + self._sawtooth.bound(layer + 1, ceiling)
        return self._sawtooth.points.q

    def lower_q(self, sigma: Floats) -> Floats:
        """Bounds from below on each control's Q at the first stage, in centred cost units."""
        self._above.look(0, 0, sigma)
        return centred_costs(self._scale, self._least_q(0, math.inf))

    def gap(self, sigma: Floats) -> float:
        upper = certainty_equivalent(self._scale, self._above.look(0, 0, sigma))
        lower = float(self.lower_q(sigma).min())
        if lower > self._scale.trusted:
            return 0.0
        return upper - lower - UNRESOLVED * self._scale.relative * abs(lower)

    def _depth(self, fading: float) -> int:
        """The steps in which the discount shrinks costs by `fading`, or else all that there are."""
        most = self.layers
        if self._discount == 1:
            return most
        return max(1, min(most, 1 + int(math.log(fading) / math.log(max(self._discount, 1e-9)))))

    def _walk(self, sigma: Floats) -> list[tuple[int, Floats]]:
        """Layers and beliefs along the plan, with detours to hopeful and to random controls."""
        above, informed, path = self._above, self._sawtooth.points.informed, [(0, sigma)]
        hopeful = self._random.choice([0.0, 0.1, 0.5, 0.9])
        for kind, pick, draw in self._random.random((self._reach - 1, 3)).tolist():
            layer = path[-1][0]
            above.look(layer, layer, sigma)
            if kind < 0.05:
                control = int(pick * above.controls)
            elif pick < hopeful:
                control = int(np.einsum("i,iu->u", sigma, informed[layer]).argmin())
            else:
                control = above.planned_control(layer)
            sigma = above.draw_image(control, draw)
            path.append((layer + 1, sigma))
        return path

    def _planning_trial(self, root: Floats) -> None:
        start = self._elsewhere() if self._random.random() < ASTRAY else root
        for layer, sigma in reversed(self._walk(start)):
            self._improve(layer, sigma, prove=False)

    def _sweep(self, root: Floats, work: float) -> None:
        """Back up the same few beliefs at every stage, since most stages see much the same ones."""
        began, count = self._above.work, self._swept
        seen = [sigma for _ in range(1 + count // self._reach) for _, sigma in self._walk(root)]
        beliefs = np.unique(self._random.permutation(np.array(seen))[:count], axis=0)
        for layer in reversed(range(self._reach)):
            for sigma in beliefs:
                self._improve(layer, sigma, prove=True)
        if self._above.work - began < work:
            self._swept = min(2 * count, MAX_SWEPT)

    def _proving_trial(self, sigma: Floats, aim: float) -> None:
        """Go on while some belief ahead has a gap that keeps the first one's above `aim`."""
        above, path = self._above, [(0, sigma)]
        for _ in range(self._depth(1e-12) - 1):
            layer = path[-1][0]
            control = int(self._least_q(layer, above.look(layer, layer, sigma)).argmin())
            first = control * above.outputs
            outputs = slice(first, first + above.outputs)
            sides = zip(
                above.images.total[outputs].tolist(),
                self._sawtooth.points.value[outputs].tolist(),
                above.values_after(control, layer + 1).tolist(),
                strict=True,
            )
            excess = [self._excess(*side, aim) for side in sides]
            above.work += (4 + above.outputs // 4) * CALL
            if max(excess) <= 0:
                break
            sigma = above.images.normalised(first + excess.index(max(excess)), above.states)
            path.append((layer + 1, sigma))
        for layer, sigma in reversed(path):
            self._improve(layer, sigma, prove=True)

    def _excess(self, mass: float, low: float, high: float, aim: float) -> float:
        """The part of an image's gap, as a disutility, that lies beyond `aim` in cost units."""
        if mass < 1e-300 or not low < high or (low * high == 0 and not self._scale.additive):
            return 0.0
        gap = certainty_equivalent(self._scale, high / mass)
        gap -= certainty_equivalent(self._scale, low / mass)
        return (high - low) * (1 - aim / gap) if gap > aim else 0.0

    def _raise_corners(self, work: float) -> None:
        """Back up the bound from below at as many certain states as `work` allows, in turn."""
        above, began, layers = self._above, self._above.work, min(self.layers, self._reach)
        for layer in reversed(range(layers)):
            stop = began + work * (1 - layer / layers)
            states: list[int] = []
            bounds = []
            while len(states) < above.states and above.work < stop:
                states.append((self._corner + len(states)) % above.states)
                above.look(layer, layer, np.eye(1, above.states, states[-1])[0])
                bounds.append(self._least_q(layer, math.inf).copy())
            if states:
                self._sawtooth.raise_corners(layer, np.array(states), np.array(bounds))
        self._corner += len(states)

    def _elsewhere(self) -> Floats:
        """A random belief, often near a corner, so that the plan serves other starts too."""
        weights = self._random.random(self._above.states) ** self._random.choice([1, 4, 64]) + 1e-99
        return weights / weights.sum()

    def run(self, root: Floats, tolerance: float, budget: float, progress: Progress) -> None:
        """Search until the gap at `root` is within `tolerance`, or the work passes `budget`.

        A search that succeeds gives a little of the work left to other beliefs, for plots.
        """
        if not self._close(root, tolerance, budget, progress):
            return
        spare = min(budget / 2, self._above.work + budget / 20)
        for _ in range(OTHER_BELIEFS):
            if not self._close(self._elsewhere(), tolerance, spare, silent):
                break
        self._close(root, tolerance, budget, progress)  # its vector may have left a full table

    def _close(self, root: Floats, tolerance: float, budget: float, progress: Progress) -> bool:
        above, nodes = self._above, self._above.nodes
        tasks: list[tuple[float, Callable[[], None]]] = [
            (PLANNING, lambda: self._planning_trial(root)),
            (PROVING, lambda: self._proving_trial(root, max(AIM * gap, 0.9 * tolerance))),
            (CORNERS, lambda: self._raise_corners(budget / 100)),
            (SWEEPING, lambda: self._sweep(root, budget / 50)),
        ]
        had = np.zeros(len(tasks))
        while above.work < budget and (gap := self.gap(root)) > tolerance:
            progress("Searching for a plan", above.work, budget)
            began, turn = above.work, had.argmin()
            slight = gap / (self._scale.total_span or 1.0) / 4
            self._reach = self._depth(min(FADING, slight))
            # Narrow tables make early backups cheap, when most vectors are soon outdone.
            each = began / min(self.layers, self._reach) / above.images.state.size
            above.width = min(self._widest, 32 + int(math.sqrt(each) / 2))
            share, task = tasks[turn]
            task()
            had[turn] += (above.work - began) / share
            if nodes.size[0] == len(nodes.vector):
                collect(nodes, above.tables)
                if nodes.size[0] > 0.9 * len(nodes.vector):
                    return False
        return above.work < budget

    def stages(self) -> list[tuple[Floats, Ints]]:
        """The plan: for each layer, its vectors and their controls."""
        nodes = self._above.nodes
        collect(nodes, self._above.tables)
        order = np.argsort(nodes.layer[: nodes.size[0]], kind="stable")
        ends = np.searchsorted(nodes.layer[order], np.arange(self.layers + 1))
        return [(nodes.vector[k], nodes.control[k]) for k in np.split(order, ends[1:])[:-1]]
