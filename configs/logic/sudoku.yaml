# Learn MNIST digits from whether filled Sudoku boards are valid.
#   nsai fit --config logic/sudoku --data.size 9
model:
  class_path: nsai.lit_models.ProgramLearner
  init_args:
    calibrate: true
    budgets: {max_nodes: 200000}  # a 9×9 board fits no budget whole, and this finds that out sooner
data:
  class_path: nsai.datamodules.Sudoku
  init_args:
    size: 4
    puzzles: 2000
    batch_size: 4
    eval_batch_size: 16
    augmentation: {shift: 0.05, rotate: 8, scale: 0.08}
trainer:
  max_epochs: 3
