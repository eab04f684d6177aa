# Repair an imperfect theory of DNA splice junctions from a few labels.
#   nsai fit --config rules/splice --data.labels 20
model:
  class_path: nsai.lit_models.RuleLearner
  init_args:
    residual: true
    dropout: 0.2
    learning: {slack: 0.25}
    lr: 0.003
data:
  class_path: nsai.datamodules.Splice
trainer:
  max_epochs: 20
  callbacks:
    - {class_path: nsai.callbacks.TrainingStages, init_args: {pretrain_epochs: 0}}
    - nsai.callbacks.RuleInspector
