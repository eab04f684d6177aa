# The fuzzy prototype network on Omniglot, as its source describes it.
#   nsai fit --config fewshot/omniglot_paper --data.way 20 --data.shot 5
# Training episodes have the way and shot of evaluation.
model:
  class_path: nsai.lit_models.PrototypeLearner
  init_args:
    backbone:
      class_path: nsai.networks.Conv4
      init_args: {pool_first: false}
    encoder: nsai.networks.OmniglotEncoder
    rules: 64
    literal: true
    normalize: false
    scale: null
    lr: 0.001
    weight_decay: 0
    drop_every: 200
data:
  class_path: nsai.datamodules.Omniglot
  init_args: {way: 5, shot: 1}
trainer:
  max_epochs: 1000
  callbacks:
    - class_path: lightning.pytorch.callbacks.EarlyStopping
      init_args: {monitor: val/accuracy, mode: max, patience: 200}
    - nsai.callbacks.FewShotInspector
