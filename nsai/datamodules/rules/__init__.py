"""Data for the rule engine."""
