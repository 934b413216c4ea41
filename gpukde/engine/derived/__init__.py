"""Sums that are made from the planned ones. Each serves a method or two of `KernelSums`."""
