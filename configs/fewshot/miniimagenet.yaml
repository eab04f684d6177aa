# Learn to recognise new kinds of object from one photograph each. Wants a GPU.
#   nsai fit --config fewshot/miniimagenet
model:
  class_path: nsai.lit_models.PrototypeLearner
  init_args:
    backbone:
      class_path: nsai.networks.Conv4
      init_args: {grid: 2}
    encoder:
      class_path: nsai.networks.Conv4
      init_args: {widths: [64, 96, 128, 256]}
    rules: 512
    class_weight: 1
    mirror: true
    compile: true
    lr: 0.004
    weight_decay: 0.1
data:
  class_path: nsai.datamodules.MiniImageNet
  init_args:
    also: [[5, 5]]
    train_way: 64
    train_shot: 2
    train_queries: 2
    episodes: 1000
    augmentation: {slide: 8, flip: 0.5, jitter: 0.2}
trainer:
  max_epochs: 10
  callbacks:
    - nsai.callbacks.FewShotInspector
