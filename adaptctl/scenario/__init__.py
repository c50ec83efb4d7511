"""The scenario: a model, its costs and every setting, checked once."""
