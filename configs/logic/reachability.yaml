# Learn which MNIST digits are open edges from whether a path crosses a 4×4 grid.
#   nsai fit --config logic/reachability
model:
  class_path: nsai.lit_models.ProgramLearner
data:
  class_path: nsai.datamodules.Reachability
  init_args:
    puzzles: 6000
    batch_size: 16
trainer:
  max_epochs: 3
