"""The wine example with no command line and no config: train, save, load and predict."""

from pathlib import Path

from lightning.pytorch import Trainer, seed_everything

from nsai.callbacks import TrainingStages
from nsai.datamodules import RuleTables
from nsai.lit_models import RuleLearner
from nsai.rules.trees import evidence_tree

HERE = Path(__file__).parent

seed_everything(0)
model = RuleLearner(HERE / "rules.yaml", residual=True, lr=0.03)
data = RuleTables(HERE / "data/train.csv", features=["alcohol", "flavanoids", "hue", "proline"], batch_size=16)
trainer = Trainer(max_epochs=15, devices=1, callbacks=[TrainingStages()], default_root_dir="runs", log_every_n_steps=5)
trainer.fit(model, datamodule=data)
trainer.save_checkpoint("runs/wine.ckpt")

trained = RuleLearner.load_from_checkpoint("runs/wine.ckpt")
first, *_ = trained.predict(HERE / "data/test.csv", data)
print(first["id"], first["prediction"], first["confidence"])
print(evidence_tree(first["explanation"]["evidence"]))
