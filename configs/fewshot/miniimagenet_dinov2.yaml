# Score frozen DINOv2 features on miniImageNet, with no training. DINOv2 has seen ImageNet's photographs.
#   nsai test --config fewshot/miniimagenet_dinov2
model:
  class_path: nsai.lit_models.PrototypeLearner
  init_args:
    backbone:
      class_path: nsai.networks.PretrainedImageEncoder
      init_args: {name: facebook/dinov2-small, size: 224}
data:
  class_path: nsai.datamodules.MiniImageNet
  init_args:
    also: [[5, 5]]
trainer:
  max_epochs: 1  # `fit` learns only the scale of the probabilities
