# Repair an imperfect theory of DNA splice junctions from a few labels.
#   nsai fit --config rules/splice --data.labels 20
model:
  class_path: nsai.lit_models.RuleLearner
  init_args:
    residual: true
    dropout: 0.4
    learning: {slack: 0.1, leak: 1.0e-6}
    penalties: {consistency: 3.0, prior: 0.3}
    lr: 0.02
data:
  class_path: nsai.datamodules.Splice
  init_args: {batch_size: 128}
trainer:
  max_epochs: 20
  callbacks:
    - {class_path: nsai.callbacks.TrainingStages, init_args: {pretrain_epochs: 0}}
    - nsai.callbacks.RuleInspector
