"""The risk-sensitive controller: backward DP, pruning and the Gibbs policy."""
