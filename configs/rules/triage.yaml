# Three rules for two urinary diseases: the smallest example of the rule engine.
#   nsai fit --config rules/triage
model:
  class_path: nsai.lit_models.RuleLearner
data:
  class_path: nsai.datamodules.Triage
  init_args: {batch_size: 16}
trainer:
  max_epochs: 20
  callbacks:
    - nsai.callbacks.TrainingStages
    - nsai.callbacks.RuleInspector
