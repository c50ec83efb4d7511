"""Whether and how fast a loop learns: the mean field and the Fisher information, by simulation."""
