"""From a table to the facts, labels and network inputs of its cases."""
