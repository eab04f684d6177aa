# Learn to read order slips, and how often members use a coupon, from the totals alone.
model:
  class_path: nsai.lit_models.ProgramLearner
  init_args:
    program: till.pl
    networks:
      reader:
        class_path: nsai.networks.MLP
        init_args: {widths: [128], dropout: 0.1}
    lr: 0.01
data:
  class_path: nsai.datamodules.ProgramFiles
  init_args:
    train: data/train.csv
    val: data/val.csv
    test: data/test.csv
    image_size: 8
trainer:
  max_epochs: 6
