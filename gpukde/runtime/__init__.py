"""How a call runs: its settings, its progress bar, and the record of its plan."""
