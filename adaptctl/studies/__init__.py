"""Many runs of a scenario with varied settings, on any Executor, and their statistics."""
