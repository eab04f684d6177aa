# Learn which of 25 sentences a proof needs, for proofs/task2_small. Runs on a CPU.
#   nsai fit --config proofs/retriever_small
model:
  class_path: nsai.lit_models.RetrieverLearner
data:
  class_path: nsai.datamodules.EntailmentBank
  init_args:
    task: 2
    examples: nsai.proofs.examples.RetrieverExamples
    batch_size: 16
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
