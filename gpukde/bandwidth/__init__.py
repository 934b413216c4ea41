"""Bandwidths: what users give, the criteria, and the searches that minimise them."""
