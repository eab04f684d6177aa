# Learn to recognise new kinds of object from one photograph each. Wants a GPU.
#   nsai fit --config fewshot/miniimagenet
model:
  class_path: nsai.lit_models.PrototypeLearner
  init_args:
    backbone:
      class_path: nsai.networks.Conv4
      init_args: {grid: 3}
    encoder:
      class_path: nsai.networks.Conv4
      init_args: {widths: [64, 96, 128, 256], pools: 3, features: 120}
    rules: 512
    dropout: 0.2
    class_weight: 3
    mirror: true
    compile: true
    lr: 0.004
    weight_decay: 0.3
data:
  class_path: nsai.datamodules.MiniImageNet
  init_args:
    also: [[5, 5]]
    train_way: 64
    train_shot: 2
    train_queries: 2
    episodes: 1000
    turned: 8
    augmentation: {slide: 12, occlude: 0.5, flip: 0.5, jitter: 0.2}
trainer:
  max_epochs: 8
  callbacks:
    - nsai.callbacks.FewShotInspector
