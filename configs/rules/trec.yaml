# Classify questions from 68 noisy patterns, their 68 examples and unlabelled text.
#   nsai fit --config rules/trec
model:
  class_path: nsai.lit_models.RuleLearner
  init_args:
    encoder:
      class_path: nsai.networks.PretrainedTextEncoder
      init_args: {pooling: [first, mean], layer: 4}
    residual: true
    dropout: 0.6
    penalties: {consistency: 1.0}
    lr: 0.001
data:
  class_path: nsai.datamodules.Trec
trainer:
  max_epochs: 15
  callbacks:
    - {class_path: nsai.callbacks.TrainingStages, init_args: {pretrain_epochs: 2, finetune_rate: 1.0}}
    - nsai.callbacks.RuleInspector
