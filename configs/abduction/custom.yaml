# A template for your own images or feature rows, and your own knowledge.
#   nsai configs abduction/custom > config.yaml
#   nsai fit --config config.yaml
#
# Put knowledge.py beside the config:
#
#   from nsai.abduction import KnowledgeBase
#
#   class Knowledge(KnowledgeBase):
#       symbols = range(10)
#
#       def deduce(self, reading):
#           return sum(reading)      # or None where the reading is impossible
#
# List the examples in a table (.csv, .tsv, .xlsx), with one input column a slot:
#
#   id,input1,input2,label1,label2,result
#   a,scans/1.png,scans/2.png,,,7
#   b,scans/3.png,scans/4.png,4,,9
#
# or as JSON Lines (.jsonl):
#
#   {"id": "b", "inputs": ["scans/3.png", "scans/4.png"], "labels": [4, null], "result": 9}
#
#   input    An image path, counted from the list's folder. For features, use the columns
#            input1_<feature>, or in JSON a list of numbers. Empty at the end of a shorter example.
#   label    Optional. With no input beside it, the slot is known, such as an operator.
#   result   What deduce must give. Leave it out where the knowledge only says what is valid.
#            A row with one input, its label and no result is a lone labelled symbol.
#   id       Optional. It names the example in predictions.
model:
  class_path: nsai.lit_models.AbductiveLearner
  init_args:
    knowledge: knowledge.Knowledge  # module.Class
    network: nsai.networks.ConvNet  # nsai.networks.MLP for features, or any nn.Module of yours
data:
  class_path: nsai.datamodules.AbductionFiles
  init_args:
    train: train.csv  # counted from this file's folder
    val: null  # without one, val_fraction of the training examples is held out
    test: null  # needed only by `nsai test`
    image_size: 28
    channels: 1  # 3 for colour
    augmentation: {}  # for handwriting, try {shift: 0.07, rotate: 10, scale: 0.1}
trainer:
  max_epochs: 30
  callbacks:
    - nsai.callbacks.AbductionInspector
    - nsai.callbacks.ShortcutCheck
