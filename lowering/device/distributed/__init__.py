"""Several processes that share one mesh."""
