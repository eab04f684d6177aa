"""Scoring predicted proofs against gold ones, as EntailmentBank does.

`official` has the benchmark's notation for proofs and reproduces its scorer. That scorer needs a judge of whether two
conclusions say the same, which `judges` supplies. Neither imports torch unless the judge is a neural model.
"""
