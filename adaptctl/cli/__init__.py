"""Arguments, progress and terminal summaries."""
