# Learn digits and operators from the values of handwritten formulas.
#   nsai fit --config abduction/hwf --data.split clean
model:
  class_path: nsai.lit_models.AbductiveLearner
  init_args:
    knowledge: nsai.abduction.tasks.Arithmetic
    network:
      class_path: nsai.networks.ConvNet
      init_args: {widths: [16, 32, 64], depth: 2}
    muon_lr: 0.02
data:
  class_path: nsai.datamodules.HWF
  init_args:
    split: published
    batch_size: 32
trainer:
  max_epochs: 8
  callbacks:
    - nsai.callbacks.AbductionInspector
    - nsai.callbacks.ShortcutCheck
