"""Explanations of what the rules concluded, and why.

- `evidence` turns the engine's output into an evidence chain for each case, in the rule file's own names.
- `prediction` adds a trained model's decisions to those chains, to make the records of ``nsai predict``.
- `drawing` draws a rule base as a graph.

`nsai.rules.trees` prints chains as text. It is outside this package because the light commands use it without torch.
"""
