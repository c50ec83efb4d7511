"""Batch inference and maximum-likelihood fits to a whole log."""
