# Arrange the given sentences into a proof, with small models. Runs on a CPU.
#   nsai fit --config proofs/verifier_small
#   nsai fit --config proofs/navigator_small
#   nsai fit --config proofs/task1_small
model:
  class_path: nsai.lit_models.Prover
  init_args:
    entailer:
      class_path: nsai.proofs.entailer.PointingEntailer
      init_args: {dropout: 0.1}
    verifier: verifier_small
    navigator: navigator_small
    search: {p: 0.7, v: 0.15, r: 0.15, use_all: true}
data:
  class_path: nsai.datamodules.EntailmentBank
  init_args: {task: 1}
trainer:
  max_epochs: 4
  check_val_every_n_epoch: 2
  callbacks:
    - nsai.callbacks.ProofInspector
