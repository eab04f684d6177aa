# A template for your own logic program, with neural predicates or learnable probabilities.
#   nsai configs logic/custom > config.yaml
#   nsai fit --config config.yaml
#
# Put program.pl beside the config:
#
#   nn(reader, [Image], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(Image, D).
#   t(_) :: doubled :- weekend.
#   sum(S) :- digit(1, A), digit(2, B), (doubled, S is 2 * (A + B) ; \+ doubled, S is A + B).
#   query(sum(S)).
#
# List the examples in a table (.csv, .tsv, .xlsx, .parquet):
#
#   id,input1,input2,weekend,result
#   a,scans/1.png,scans/2.png,no,7
#
# or as JSON Lines (.jsonl):
#
#   {"id": "b", "inputs": ["scans/3.png", "scans/4.png"], "facts": ["weekend"], "result": 18}
#
#   inputs    Optional. Image paths, counted from the file's folder, or rows of features. The program calls them
#             1, 2, ..., or by name: {"left": ...} in JSON, and input_left in a table.
#   facts     Optional. Such as "edge(a,b)" or "0.7::rain". In a table, a column can be named after a predicate.
#   evidence  Optional. What is observed, such as "alarm" or "not rain".
#   query     Optional. It replaces the program's query.
#   result    The value of the query's variable, a list for several, or true or false for a query with none.
#   id        Optional. It names the example in predictions.
model:
  class_path: nsai.lit_models.ProgramLearner
  init_args:
    program: program.pl  # counted from this file's folder
    networks: {}  # by name, as in {reader: nsai.networks.LeNet}; by default a ConvNet for images, an MLP for features
data:
  class_path: nsai.datamodules.ProgramFiles
  init_args:
    train: train.csv
    val: null  # without one, val_fraction of the training examples is held out
    test: null  # needed only by `nsai test`
    image_size: 28
    channels: 1  # 3 for colour
    augmentation: {}  # for handwriting, try {shift: 0.07, rotate: 10, scale: 0.1}
trainer:
  max_epochs: 30
