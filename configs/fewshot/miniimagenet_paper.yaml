# The fuzzy prototype network on miniImageNet, as its source describes it.
#   nsai fit --config fewshot/miniimagenet_paper --data.shot 5
# Training episodes have the way and shot of evaluation. For the source's two many-way runs, add
#   --data.shot 1 --data.train_way 30 --data.queries 15
#   --data.shot 5 --data.train_way 20 --data.queries 15
model:
  class_path: nsai.lit_models.PrototypeLearner
  init_args:
    backbone:
      class_path: nsai.networks.Conv4
      init_args: {pool_first: false}
    encoder: nsai.networks.MiniImageNetEncoder
    rules: 64
    literal: true
    normalize: false
    scale: null
    compile: true
    lr: 0.001
    weight_decay: 0
    drop_every: 30
data:
  class_path: nsai.datamodules.MiniImageNet
  init_args: {way: 5, shot: 1}
trainer:
  max_epochs: 300
  callbacks:
    - nsai.callbacks.FewShotInspector
