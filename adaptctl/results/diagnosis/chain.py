"""What can be asked of any analysed chain: a loop's joint chain, or a user's own matrix."""

import math
import warnings
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptctl.analysis.ergodicity.sensitivity import Sensitivity
from adaptctl.analysis.naming import Naming
from adaptctl.arrays import Floats, Ints
from adaptctl.errors import InputError, suggest
from adaptctl.formats.record import UNLISTED, check_new_file, replacing
from adaptctl.markov.closed_class import CONVERGED, ClosedClass
from adaptctl.markov.long_run import LongRun
from adaptctl.results.diagnosis.describe import describe_chain
from adaptctl.results.diagnosis.result import StoredChain

if TYPE_CHECKING:
    import networkx as nx

MAX_GRAPH_EDGES = 1_000_000
MAX_LAW_ENTRIES = 200_000_000
MAX_PASSAGE_STATES = 500
_FIGURES = {each.name for each in fields(StoredChain)}


@dataclass(kw_only=True, eq=False, repr=False)
class ChainResult(StoredChain):
    """Closed classes are numbered from 0, in the order of their first states."""

    _long_run: LongRun | None = field(metadata=UNLISTED)
    _naming: Naming = field(metadata=UNLISTED)

    @property
    def _run(self) -> LongRun:
        if self._long_run is None:
            raise InputError(f"there is no joint chain to look at. {self.summary['not_analysed']}")
        return self._long_run

    @cached_property
    def _labels(self) -> list[int]:
        return self._run.classes.closed_in_order()

    def _label(self, number: int) -> int:
        if number not in range(len(self._labels)):
            raise InputError(f"closed_class: should be from 0 to {len(self._labels) - 1}")
        return self._labels[number]

    def _settled(self, number: int) -> ClosedClass:
        closed = self._run.closed_class(self._label(number))
        if closed.law_error > CONVERGED:
            warnings.warn(
                f"the stationary distribution of closed class {number} did not converge: it is "
                f"proven only to {closed.law_error:.2g} in total variation",
                RuntimeWarning,
                stacklevel=3,
            )
        return closed

    def _spread(self, number: int, values: Floats, outside: float = 0.0) -> Floats:
        return self._run.classes.spread(self._label(number), values, outside)

    @property
    def periods(self) -> list[int]:
        """One for each closed class."""
        return self._run.classes.period[self._labels].tolist()

    @property
    def closed_classes(self) -> list[Ints]:
        """The states of each."""
        return [self._run.classes.members(label) for label in self._labels]

    @property
    def transient_states(self) -> Ints:
        return np.flatnonzero(~self._run.classes.recurrent)

    def invariant_law(self, closed_class: int | None = None) -> Floats:
        """Over all states. Where there are several closed classes, one must be named."""
        number = self._chosen(closed_class)
        return self._spread(number, self._settled(number).law)

    @property
    def invariant_laws(self) -> Floats:
        """(closed classes, states)."""
        if len(self._labels) * self._run.chain.size > MAX_LAW_ENTRIES:
            raise InputError(
                "the distributions are too many to hold at once; call invariant_law(k) for each"
            )
        return np.array([self.invariant_law(number) for number in range(len(self._labels))])

    def poisson_solution(self, closed_class: int | None = None) -> Floats:
        """What starting in each state adds to a long run's total cost; NaN outside the class."""
        number = self._chosen(closed_class)
        return self._spread(number, self._settled(number).poisson_solution, math.nan)

    def law_sensitivity(self, parameter: str, closed_class: int | None = None) -> Floats:
        """The stationary distribution's derivative in a parameter of the table `sensitivity`."""
        number = self._chosen(closed_class)
        self._settled(number)
        found = Sensitivity(self._run, self._label(number), self._naming.parameters)
        names = self._naming.parameter_names(found.ids)
        if parameter not in names:
            raise InputError(f"there is no parameter '{parameter}'. {suggest(parameter, names)}")
        return self._spread(number, found.law(names.index(parameter))[0])

    def _chosen(self, closed_class: int | None) -> int:
        if closed_class is None and len(self._labels) > 1:
            raise InputError(
                f"the chain has {len(self._labels):,} closed classes, each with its own invariant "
                "distribution; name one with closed_class=k"
            )
        return closed_class or 0

    def mean_first_passage_times(self, target: Any = None) -> Floats:
        """From each state, the mean number of steps to `target`: a state's name or index, or a
        list of them. It is 0 within the target, and inf where the target may never be reached.
        With no target, the matrix whose column j has the times to state j.
        """
        from adaptctl.markov.first_passage import FirstPassage

        chain = self._run.chain
        if target is None:
            if chain.size > MAX_PASSAGE_STATES:
                raise InputError(
                    f"target: is needed, since the chain has {chain.size:,} states, and the whole "
                    f"matrix of times is given for at most {MAX_PASSAGE_STATES}"
                )
            return np.column_stack([self.mean_first_passage_times(j) for j in range(chain.size)])
        chosen = np.zeros(chain.size, bool)
        for state in [target] if isinstance(target, str) or not np.iterable(target) else target:
            if isinstance(state, str):
                chosen[self._naming.named(state, chain.size)] = True
            elif np.issubdtype(type(state), np.integer) and 0 <= state < chain.size:
                chosen[state] = True
            else:
                raise InputError(
                    f"target: should be names, or indices from 0 to {chain.size - 1}, not {state!r}"
                )
        return FirstPassage(chain, chosen).mean

    def standard_error(self, steps: int) -> float:
        """Of the mean cost of a long run of this many steps, about its closed class's average."""
        if not steps >= 1:
            raise InputError(f"steps: should be at least 1, not {steps}")
        return math.sqrt(self._run.asymptotic_variance.value / steps)

    def graph(self) -> "nx.DiGraph":
        """Nodes have `label` and `closed_class` (-1 if transient); edges have `probability`."""
        import networkx as nx

        chain, classes = self._run.chain, self._run.classes
        if chain.edges > MAX_GRAPH_EDGES:
            raise InputError(
                f"the graph has {chain.edges:,} edges, and at most {MAX_GRAPH_EDGES:,} can be "
                "exported. For a scenario, shorten controller.window"
            )
        numbers = np.full(len(classes.period) + 1, -1)
        numbers[self._labels] = np.arange(len(self._labels))
        states, graph = np.arange(chain.size), nx.DiGraph()
        homes = numbers[np.maximum(classes.label, -1)].tolist()
        for state, name in enumerate(self._naming.state_names(states)):
            graph.add_node(state, label=name, closed_class=homes[state])
        stored = chain.as_stored()
        edges, which = np.unique(stored.rows * chain.size + stored.target, return_inverse=True)
        columns = (*np.divmod(edges, chain.size), np.bincount(which, stored.weight))
        listed = zip(*(column.tolist() for column in columns), strict=True)
        graph.add_weighted_edges_from(listed, weight="probability")
        return graph

    def export_graph(self, path: str | Path) -> None:
        """Write the graph as GraphML, into a new file."""
        import networkx as nx

        check_new_file(Path(path))
        graph = self.graph()
        for _, node in graph.nodes(data=True):  # XML cannot hold control characters
            node["label"] = "".join(c if c.isprintable() else " " for c in node["label"])
        with replacing(Path(path)) as draft:
            nx.write_graphml(graph, draft)


class ChainAnalysis(ChainResult):
    """A stochastic matrix's analysis. Each part is computed when it is first asked for."""

    def __init__(self, run: LongRun, naming: Naming, gamma: float, has_costs: bool) -> None:
        self._long_run, self._naming, self._asked = run, naming, (gamma, has_costs)

    @cached_property
    def _figures(self) -> StoredChain:
        return describe_chain(self._run, self._naming, *self._asked)

    if not TYPE_CHECKING:  # or a type checker would take any name for a field

        def __getattribute__(self, name: str) -> Any:
            return (
                getattr(self._figures, name) if name in _FIGURES else super().__getattribute__(name)
            )
