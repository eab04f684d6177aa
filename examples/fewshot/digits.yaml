# Train a small fuzzy prototype network from scratch. For photographs, start from fewshot/folder instead.
model:
  class_path: nsai.lit_models.PrototypeLearner
  init_args:
    backbone:
      class_path: nsai.networks.Conv4
      init_args: {widths: [32, 32], pools: 2}
    rules: 16
    lr: 0.01
data:
  class_path: nsai.datamodules.ImageFolders
  init_args:
    support: data/support
    test: data/test
    size: 16
    channels: 1
    episodes: 30
    episode: [10, 2, 2]
    augmentation: {shift: 0.05, rotate: 10}
trainer:
  max_epochs: 5
  log_every_n_steps: 10
  callbacks:
    - nsai.callbacks.FewShotInspector
