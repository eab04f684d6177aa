"""DataModules for proofs."""
