# Learn to find a proof's leaves among 12,000 facts, for proofs/task3_small. Runs on a CPU.
#   nsai fit --config proofs/corpus_retriever_small
model:
  class_path: nsai.lit_models.RetrieverLearner
data:
  class_path: nsai.datamodules.EntailmentBank
  init_args:
    task: 3
    corpus: true
    examples: nsai.proofs.examples.RetrieverExamples
    batch_size: 16
trainer:
  max_epochs: 4
  gradient_clip_val: 1.0
