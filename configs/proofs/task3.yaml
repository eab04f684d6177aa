# The source's prover, trained on task 2 and scored on 25 retrieved sentences. Needs two 24 GB cards.
#   nsai fit --config proofs/verifier
#   nsai fit --config proofs/navigator
#   nsai fit --config proofs/task3
model:
  class_path: nsai.lit_models.Prover
  init_args:
    entailer:
      class_path: nsai.proofs.entailer.TextEntailer
      init_args: {name: google/flan-t5-large, dropout: 0.1}
    verifier: verifier
    navigator: navigator
    search: {blend: sum, beams: 10, trees: 1, keep_used: true}
    judge: bleurt
    recompute: true
    lr: 5.0e-5
data:
  class_path: nsai.datamodules.EntailmentBank
  init_args:
    task: 3
    examples:
      class_path: nsai.proofs.examples.EntailerExamples
      init_args: {subgoals: false, distractors: true, keep_used: true, expand: 0.1}
    batch_size: 16
trainer:
  devices: 2
  strategy: ddp
  precision: bf16-mixed
  max_epochs: 40
  check_val_every_n_epoch: 2
  gradient_clip_val: 1.0
  callbacks:
    - nsai.callbacks.ProofInspector
