"""Models whose transitions are too many to hold densely, or to be worth walking densely."""

from adaptctl.model.checks import MAX_ENTRIES
from adaptctl.model.model import Model, Parameters
from adaptctl.model.pattern import AnyPattern, Pattern

FEWEST_STATES, MOST_MOVES = 100, 0.1  # of a sparse guess; the second as a share of all entries


def is_large(model: Model) -> bool:
    return len(model.controls) * len(model.states) ** 2 > MAX_ENTRIES


def on_moves(model: Model) -> Parameters:
    """With the transitions as (1, 1, moves)."""
    return model.sensing._replace(transition=model.moves.probability.reshape(1, 1, -1))


def held_parameters(model: Model) -> Parameters:
    """As the parts of a loop hold them and pass them on: dense, unless the model is large."""
    return on_moves(model) if is_large(model) else model.parameters


def held_pattern(model: Model) -> AnyPattern:
    """That of `held_parameters`."""
    return Pattern.of(model.moves, shown_densely=False) if is_large(model) else ()


def is_sparse_guess(guess: Model) -> bool:
    """Whether a learner does best to walk its moves alone."""
    controls, states = len(guess.controls), len(guess.states)
    if states < FEWEST_STATES or guess.sensors or guess.terminal:
        return False
    return is_large(guess) or guess.moves.target.size <= MOST_MOVES * controls * states**2
