# A template for your own rule file and table, with features, text or images for a network.
#   nsai configs rules/custom > config.yaml
#   nsai fit --config config.yaml
#
# Put rules.yaml beside the config (`nsai rules show triage` prints one to start from), and check it with
# `nsai rules check rules.yaml`.
#
# In the table, a column named after an observed fact gives its value, and a column named after a derived or
# perceived fact is its label. Leave a cell empty where you do not know.
model:
  class_path: nsai.lit_models.RuleLearner
  init_args:
    rules: rules.yaml  # counted from this file's folder
    # For facts that a network perceives, or for a residual. In nsai.networks: MLP for features,
    # PretrainedTextEncoder for text, ConvNet or PretrainedImageEncoder for images.
    encoder: null
    residual: false  # true lets the network make up for missing rules
data:
  class_path: nsai.datamodules.RuleTables
  init_args:
    train: train.csv
    val: null  # without one, val_fraction of the labelled rows is held out
    test: null  # needed only by `nsai test`
    # The network's input, if there is a network. Set one of the three.
    features: []  # numeric or categorical columns
    text: null  # a column of text
    image: null  # a column of image paths
trainer:
  max_epochs: 50
  callbacks:
    - nsai.callbacks.TrainingStages
    - nsai.callbacks.RuleInspector
