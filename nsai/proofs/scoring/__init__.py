"""EntailmentBank's official score, and the judges of conclusions."""
