# Template: name your own images from a few of each class, with or without training.
#   nsai predict --config fewshot/folder --data.support DIR --input PATH
#   nsai fit --config fewshot/folder --data.support DIR
# DIR holds a folder of images for each class, named as the class is.
model:
  class_path: nsai.lit_models.PrototypeLearner
  init_args:
    backbone:
      class_path: nsai.networks.PretrainedImageEncoder
      init_args:
        name: facebook/dinov2-small  # on the Hugging Face hub, or a folder
        frozen: false                # if true, `fit` leaves the backbone as it is
    lr: 0.00001
    weight_decay: 0.01
data:
  class_path: nsai.datamodules.ImageFolders
  init_args:
    # support: my_classes  # or --data.support
    # val: my_validation   # laid out likewise; by default, val_fraction of each class is held out
    # test: my_test        # for `nsai test`
    val_fraction: 0.2
    size: 224              # images are resized to this square
    episodes: 10           # training steps an epoch
    augmentation: {slide: 16, jitter: 0.1}  # add `flip: 0.5` if a mirror image has the same class
trainer:
  max_epochs: 4
  log_every_n_steps: 2
  callbacks:
    - nsai.callbacks.FewShotInspector
