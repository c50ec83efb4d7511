"""Parts such as a user would write."""

import numpy as np


class Recorder:
    """An estimator that notes what it is given, and announces its guess at every step."""

    def reset(self, guess):
        self.guess, self.pairs = guess, []

    def update(self, control, output):
        self.pairs.append((control, output))
        return self.guess


class Alternator:
    """A controller that alternates, and notes what it knew at each decision."""

    def reset(self, guess, costs, rng):
        self.models, self.pairs, self.pairs_at_act, self.models_at_act = 0, [], [], []

    def set_model(self, estimate):
        self.models += 1

    def observe(self, control, output):
        self.pairs.append((control, output))

    def act(self):
        self.pairs_at_act.append(len(self.pairs))
        self.models_at_act.append(self.models)
        return (len(self.pairs_at_act) - 1) % 2


class Machine:
    """A plant that wears with this chance at each step."""

    def __init__(self, wear=0.07):
        self.wear = wear

    def reset(self, model, costs, rng):
        self.rng, self.emission, self.state = rng, model.emission[0], 0

    def step(self, control):
        cost = 3 if control else 2 * self.state
        self.state = 0 if control else self.state | int(self.rng.random() < self.wear)
        return np.searchsorted(self.emission[self.state].cumsum(), self.rng.random()), cost

    def get_state(self):
        return {"state": self.state}

    def set_state(self, saved):
        self.state = saved["state"]
