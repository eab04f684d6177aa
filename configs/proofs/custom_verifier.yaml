# The verifier for proofs/custom, from your own trees.
#   nsai fit --config proofs/custom_verifier --data.train trees.jsonl
model:
  class_path: nsai.lit_models.ScorerLearner
data:
  class_path: nsai.datamodules.ProofFiles
  init_args:
    train: trees.jsonl
    examples: nsai.proofs.examples.VerifierExamples
trainer:
  max_epochs: 5
  gradient_clip_val: 1.0
