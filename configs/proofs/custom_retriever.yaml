# The retriever for proofs/custom, from your own trees.
#   nsai fit --config proofs/custom_retriever --data.train trees.jsonl
model:
  class_path: nsai.lit_models.RetrieverLearner
data:
  class_path: nsai.datamodules.ProofFiles
  init_args:
    train: trees.jsonl
    examples: nsai.proofs.examples.RetrieverExamples
trainer:
  max_epochs: 10
  gradient_clip_val: 1.0
