# Prove facts about animals. Train the verifier and the retriever first.
model:
  class_path: nsai.lit_models.Prover
  init_args:
    entailer: nsai.proofs.entailer.PointingEntailer
    verifier: custom_verifier
    retriever: custom_retriever
    search: {p: 0.85, v: 0.15}
data:
  class_path: nsai.datamodules.ProofFiles
  init_args:
    train: data/train.jsonl
    test: data/test.jsonl
trainer:
  max_epochs: 4
  log_every_n_steps: 2
  callbacks:
    - nsai.callbacks.ProofInspector
