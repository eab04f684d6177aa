# The source's Verifier, for proofs/task1, task2 and task3. Needs two 24 GB cards.
#   nsai fit --config proofs/verifier
model:
  class_path: nsai.lit_models.ScorerLearner
  init_args: {name: FacebookAI/roberta-large, lr: 1.0e-5}
data:
  class_path: nsai.datamodules.EntailmentBank
  init_args:
    task: 2
    examples:
      class_path: nsai.proofs.examples.VerifierExamples
      init_args: {negatives: 2}
    batch_size: 32
trainer:
  devices: 2
  strategy: ddp
  precision: bf16-mixed
  max_epochs: 10
  gradient_clip_val: 1.0
