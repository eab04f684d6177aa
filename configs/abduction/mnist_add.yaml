# Learn MNIST digits from the sums of two numbers of any length.
#   nsai fit --config abduction/mnist_add --data.digits 15
model:
  class_path: nsai.lit_models.AbductiveLearner
  init_args:
    knowledge: nsai.abduction.tasks.Addition
    network:
      class_path: nsai.networks.ConvNet
      init_args: {widths: [16, 32, 64], depth: 2}
    muon_lr: 0.02
data:
  class_path: nsai.datamodules.MnistAddition
  init_args:
    digits: 1
    augmentation: {shift: 0.07, rotate: 12, scale: 0.12, shear: 0.15}
trainer:
  max_epochs: 8
  callbacks:
    - nsai.callbacks.AbductionInspector
    - nsai.callbacks.ShortcutCheck
