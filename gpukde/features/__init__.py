"""Features of a fitted density."""
