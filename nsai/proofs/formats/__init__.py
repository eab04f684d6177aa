"""Reading problems from files, and writing proofs out.

`files` reads the user's own problems and facts, and `entailmentbank` reads the benchmark. Both give `Problem` objects.
`records` turns a `Proof` into a JSON record, which `files` can read back as a training tree, and draws it as text.
"""
