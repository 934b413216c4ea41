"""Choosing routes from one table, and planning again whatever a route leaves."""
