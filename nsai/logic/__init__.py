"""Exact probabilities for logic programs, in four layers that can each be used alone.

1. `program` reads ProbLog's syntax into a `Program`.
2. `grounding` turns that into a `GroundProgram`, which can also be built directly (see `ground`).
3. `compilation` turns that into a `Diagram`. Past its budget, `sampling` estimates from the ground program.
4. `evaluation` computes a diagram's probabilities and gradients for a batch.

`queries` runs all four. Import each name from its module, so that only evaluation pays for importing torch.
"""
