"""The controlled hidden Markov model, its costs and its filter."""
