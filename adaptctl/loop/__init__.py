"""The closed loop: its three parts, and the SimPy and compiled drivers that step them."""
