# Learn how family relations compose from CLUTRR's chains of 2 and 3, and apply that to chains of up to 10.
#   nsai fit --config logic/kinship
model:
  class_path: nsai.lit_models.ProgramLearner
  init_args:
    sparsity: 0.001
    min_probability: 0.05
    probability_lr: 0.5
data:
  class_path: nsai.datamodules.Kinship
  init_args:
    batch_size: 256
trainer:
  max_epochs: 2
