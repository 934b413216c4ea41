"""A sample and points as users give them, checked, and held on the host, a GPU or a cluster."""
