"""Planning past the reach of the exact DP: a plan from sampled beliefs, and a bound on its loss."""
