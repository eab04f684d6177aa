# Learn to read c in a + b = c and a - b = c, where only a and b are labelled.
#   nsai fit --config abduction/formula
model:
  class_path: nsai.lit_models.AbductiveLearner
  init_args:
    knowledge: nsai.abduction.tasks.Equation
    network:
      class_path: nsai.networks.ConvNet
      init_args: {widths: [24, 48, 96]}
    muon_lr: 0.05
data:
  class_path: nsai.datamodules.Formulas
  init_args:
    rehearsal: 0
    batch_size: 64
    augmentation: {shift: 0.05, rotate: 10, scale: 0.1, noise: 0.05, occlude: 0.2}
trainer:
  max_epochs: 6
  callbacks:
    - nsai.callbacks.EmaPseudoLabels
    - nsai.callbacks.AbductionInspector
    - nsai.callbacks.ShortcutCheck
