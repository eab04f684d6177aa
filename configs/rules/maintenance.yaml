# A milling machine's documented failure modes, with one uncertain rule whose weight is learned.
#   nsai fit --config rules/maintenance
model:
  class_path: nsai.lit_models.RuleLearner
data:
  class_path: nsai.datamodules.Maintenance
  init_args: {batch_size: 256, id_column: UDI}
trainer:
  max_epochs: 5
  callbacks:
    - nsai.callbacks.TrainingStages
    - nsai.callbacks.RuleInspector
