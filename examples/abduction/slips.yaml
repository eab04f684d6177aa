# Learn to read the digits on order slips from their totals alone.
model:
  class_path: nsai.lit_models.AbductiveLearner
  init_args:
    knowledge: knowledge.OrderSlip
    network:
      class_path: nsai.networks.MLP
      init_args: {widths: [128], dropout: 0.1}
    lr: 0.01
data:
  class_path: nsai.datamodules.AbductionFiles
  init_args:
    train: data/train.csv
    test: data/test.csv
    image_size: 8
trainer:
  max_epochs: 8
  callbacks:
    - nsai.callbacks.AbductionInspector
