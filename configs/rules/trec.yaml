# Classify questions from 68 noisy patterns, their 68 examples and unlabelled text.
#   nsai fit --config rules/trec
model:
  class_path: nsai.lit_models.RuleLearner
  init_args:
    encoder:
      class_path: nsai.networks.PretrainedTextEncoder
      init_args:
        pooling: {first: 5, opening: 4, mean: 6}
    residual: true
    dropout: 0.85
    penalties: {consistency: 1.0, prior: 0.001}
    lr: 0.003
    weight_decay: 1.0
data:
  class_path: nsai.datamodules.Trec
  init_args: {batch_size: 128}
trainer:
  max_epochs: 10
  callbacks:
    - {class_path: nsai.callbacks.TrainingStages, init_args: {pretrain_epochs: 1, finetune_rate: 1.0}}
    - nsai.callbacks.RuleInspector
