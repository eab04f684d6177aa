"""A rule model that learns: perception, decisions, losses and scores."""
