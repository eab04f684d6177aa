# A template for learning from your own entailment trees.
#   nsai fit --config proofs/custom_verifier --data.train trees.jsonl
#   nsai fit --config proofs/custom_navigator --data.train trees.jsonl
#   nsai fit --config proofs/custom_retriever --data.train trees.jsonl
#   nsai fit --config proofs/custom --data.train trees.jsonl
#
# Each line of trees.jsonl is one object, shown here on several:
#   {"hypothesis": "a whale breathes air",
#    "sentences": ["a whale is a mammal", "mammals have lungs", "lungs breathe air", "fish have gills"],
#    "steps": [{"premises": ["sent1", "sent2"], "conclusion": "a whale has lungs"}, {"premises": ["int1", "sent3"]}]}
model:
  class_path: nsai.lit_models.Prover
  init_args:
    entailer: nsai.proofs.entailer.PointingEntailer
    verifier: custom_verifier # the name of a run, a checkpoint, or null to go without
    navigator: custom_navigator
    retriever: custom_retriever # picks the sentences that a proof needs
    search: {p: 0.7, v: 0.15, r: 0.15, use_all: true} # with no retriever, a proof uses every sentence
data:
  class_path: nsai.datamodules.ProofFiles
  init_args:
    train: trees.jsonl
    val: null # by default, 15% of the training hypotheses
    test: null
    facts: null # a text file of a fact a line, for trees that have no `sentences`
trainer:
  max_epochs: 4
  callbacks:
    - nsai.callbacks.ProofInspector
