"""Evidence chains, predictions and pictures of a rule base."""
