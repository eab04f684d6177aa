# Tell a wine's cultivar by four rules, with a linear model for the wines that they miss.
model:
  class_path: nsai.lit_models.RuleLearner
  init_args:
    rules: rules.yaml
    residual: true
    dropout: 0.2
    lr: 0.03
data:
  class_path: nsai.datamodules.RuleTables
  init_args:
    train: data/train.csv
    test: data/test.csv
    features: [alcohol, malic_acid, ash, magnesium, flavanoids, color_intensity, hue, proline]
    batch_size: 16
trainer:
  max_epochs: 15
  log_every_n_steps: 5
  callbacks:
    - nsai.callbacks.TrainingStages
    - nsai.callbacks.RuleInspector
