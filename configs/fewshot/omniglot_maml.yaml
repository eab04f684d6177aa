# MAML on Omniglot, the source's baseline. Needs learn2learn.
#   nsai fit --config fewshot/omniglot_maml
model:
  class_path: nsai.lit_models.MamlLearner
  init_args:
    backbone: nsai.networks.Conv4
    way: 5
    inner_lr: 0.4
data:
  class_path: nsai.datamodules.Omniglot
  init_args: {way: 5, shot: 1, train_queries: 3, episodes: 2000, val_episodes: 200, test_episodes: 1000}
trainer:
  max_epochs: 10
  accumulate_grad_batches: 8  # episodes an update
  callbacks:
    - nsai.callbacks.FewShotInspector
