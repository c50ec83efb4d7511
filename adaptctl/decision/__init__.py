"""From a model to a decision: what policies cost, how sure that is, and the best possible."""
