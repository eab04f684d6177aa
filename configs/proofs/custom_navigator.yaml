# The navigator for proofs/custom, from your own trees.
#   nsai fit --config proofs/custom_navigator --data.train trees.jsonl
model:
  class_path: nsai.lit_models.ScorerLearner
data:
  class_path: nsai.datamodules.ProofFiles
  init_args:
    train: trees.jsonl
    examples: nsai.proofs.examples.NavigatorExamples
trainer:
  max_epochs: 4
  gradient_clip_val: 1.0
