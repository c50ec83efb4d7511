"""The joint chain of plant and controller, and any other Markov chain: exact long-run answers."""
