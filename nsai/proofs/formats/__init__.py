"""Reading problems from files, and writing proofs as records."""
