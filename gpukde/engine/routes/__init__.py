"""The ways to do a job. Each is a `base.Route`, and has a line in `planning/table.py`."""
