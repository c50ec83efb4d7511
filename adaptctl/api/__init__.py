"""One function for each command, and its result."""
