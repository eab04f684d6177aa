# Learn to recognise new handwritten characters from one drawing each. Runs on a CPU.
#   nsai fit --config fewshot/omniglot
model:
  class_path: nsai.lit_models.PrototypeLearner
  init_args:
    backbone:
      class_path: nsai.networks.Conv4
      init_args: {widths: [32, 64, 128, 128], pools: 3}
    encoder:
      class_path: nsai.networks.OmniglotEncoder
      init_args: {pool_first: true}
    rules: 64
    lr: 0.008
    weight_decay: 0.1
data:
  class_path: nsai.datamodules.Omniglot
  init_args:
    way: 5
    shot: 1
    also: [[5, 1], [5, 5], [20, 1], [20, 5]]
    mirrored: true
    train_way: 96
    train_shot: 1
    train_queries: 1
    episodes: 1000
    augmentation: {shift: 0.07, rotate: 10, scale: 0.12, shear: 0.15}
trainer:
  max_epochs: 11
  callbacks:
    - nsai.callbacks.FewShotInspector
