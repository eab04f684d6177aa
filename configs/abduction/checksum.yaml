# Learn digits from 16-digit card numbers that pass the Luhn check, and 50 labels.
#   nsai fit --config abduction/checksum
model:
  class_path: nsai.lit_models.AbductiveLearner
  init_args:
    knowledge: nsai.abduction.tasks.Luhn
    network:
      class_path: nsai.networks.ConvNet
      init_args: {widths: [16, 32, 64]}
    muon_lr: 0.02
data:
  class_path: nsai.datamodules.Checksums
  init_args:
    labels: 50
    augmentation: {shift: 0.07, rotate: 12, scale: 0.12, shear: 0.15}
trainer:
  max_epochs: 4
  callbacks:
    - nsai.callbacks.AbductionInspector
    - nsai.callbacks.ShortcutCheck
