"""The DataModules of logic programs."""
