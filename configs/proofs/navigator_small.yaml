# Learn how near a conclusion is to a hypothesis, for the small provers. Runs on a CPU.
#   nsai fit --config proofs/navigator_small
model:
  class_path: nsai.lit_models.ScorerLearner
data:
  class_path: nsai.datamodules.EntailmentBank
  init_args:
    task: 2
    examples: nsai.proofs.examples.NavigatorExamples
    batch_size: 32
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
