"""Data for abductive learning."""
