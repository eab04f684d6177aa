# Learn digits and operators from the values of handwritten formulas.
#   nsai fit --config abduction/hwf --data.split clean
model:
  class_path: nsai.lit_models.AbductiveLearner
  init_args:
    knowledge: nsai.abduction.tasks.Arithmetic
    network:
      class_path: nsai.networks.ConvNet
      init_args: {widths: [16, 32, 64]}
    lr: 0.003
data:
  class_path: nsai.datamodules.HWF
  init_args:
    split: published
    augmentation: {shift: 0.07, rotate: 12, scale: 0.12, shear: 0.15}
trainer:
  max_epochs: 8
  callbacks:
    - nsai.callbacks.AbductionInspector
    - nsai.callbacks.ShortcutCheck
