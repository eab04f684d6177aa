# The quick start: learn handwritten digits from their sums alone, with no download.
#   nsai fit --config abduction/digits_sum
model:
  class_path: nsai.lit_models.AbductiveLearner
  init_args:
    knowledge: nsai.abduction.tasks.DigitSum
    network:
      class_path: nsai.networks.ConvNet
      init_args: {widths: [32, 64]}
    muon_lr: 0.05
data:
  class_path: nsai.datamodules.DigitsSum
  init_args:
    val_fraction: 0.1
    augmentation: {shift: 0.06, rotate: 10, scale: 0.1}
trainer:
  max_epochs: 8
  callbacks:
    - nsai.callbacks.AbductionInspector
    - nsai.callbacks.ShortcutCheck
