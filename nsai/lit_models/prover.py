"""ProofsNavigator's prover, which trains the Entailer and searches for proofs."""

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from torch import nn

from nsai.callbacks import ProofWriter
from nsai.callbacks.trainer_state import averages_weights
from nsai.errors import UserError, require
from nsai.io.checkpoints import KEY, read_checkpoint
from nsai.io.paths import as_path
from nsai.lit_models.optimization import ParameterGroup
from nsai.lit_models.proof_helpers import ProofLearner
from nsai.networks import PairScorer
from nsai.networks.modes import evaluating
from nsai.prediction import Prediction
from nsai.proofs.batches import Batch, ProverOutput, TrainingOutput
from nsai.proofs.entailer import Entailer, PointingEntailer
from nsai.proofs.examples import EntailerExamples, StepExample
from nsai.proofs.formats.records import Explanation, drawn_prediction, prediction_record
from nsai.proofs.metrics import ProofScores
from nsai.proofs.models.chooser import Chooser
from nsai.proofs.scoring.judges import PROXY, NamedJudge
from nsai.proofs.search.proof_search import ProofSearch
from nsai.proofs.settings import SearchSettings
from nsai.proofs.spec import ProofSpec
from nsai.proofs.trees import Problem, Proof

log = logging.getLogger(__name__)

_TREES_DRAWN = 5


class Prover(ProofLearner):
    """Trains the Entailer, and searches for proofs with it and with its helpers.

    A helper is named by a checkpoint, or by a run's name: ``verifier_small`` is the best checkpoint of the newest
    ``verifier_small-N`` beside this run. The prover's checkpoints hold a copy, which is used until another is named.

    Args:
        entailer: Proposes the steps.
        verifier: The helper that gives V, or null for none.
        navigator: The helper that gives R, or null for none.
        retriever: The helper that chooses the leaves, or null to show the Entailer every sentence.
        search: How proofs are searched for.
        judge: What ``test`` judges conclusions by: proxy, bleurt, or a cross-encoder. Validation uses the proxy.
        recompute: Whether T5's activations are computed again in the backward pass, which saves most of their memory.
        lr: AdamW's peak learning rate for T5.
        chooser_lr: That for a `PointingEntailer`'s chooser.
        weight_decay: AdamW's weight decay.
        warmup: The share of the steps over which the learning rate rises, before its cosine decay.
    """

    monitor = "val/overall_all_correct"
    headlines = {
        "val/overall_all_correct": "of the trees by the proxy judge",
        "val/one_step_floor": "for the one-step baseline",
    }
    roles = ("entailer",)
    default_examples = EntailerExamples()
    means: ProofScores

    def __init__(
        self,
        entailer: Entailer,
        verifier: str | None = None,
        navigator: str | None = None,
        retriever: str | None = None,
        search: SearchSettings = SearchSettings(),
        judge: str = PROXY,
        recompute: bool = False,
        lr: float = 5e-4,
        chooser_lr: float = 3e-3,
        weight_decay: float = 0.05,
        warmup: float = 0.05,
    ) -> None:
        super().__init__(lr, weight_decay, warmup, networks={"entailer": entailer})
        self.save_hyperparameters(ignore=["entailer"], logger=False)
        self.hparams.update(search=dataclasses.asdict(search))
        self.entailer, self.search, self.judge = entailer, search, judge
        self.recompute, self.chooser_lr = recompute, chooser_lr
        named = {"verifier": verifier, "navigator": navigator, "retriever": retriever}
        self._sources = {role: source for role, source in named.items() if source}
        self.helpers = nn.ModuleDict()
        self.means = ProofScores(NamedJudge(PROXY))
        self._drawn = 0

    def prove(self, problems: Sequence[Problem]) -> list[Proof]:
        """Search for a proof of each problem."""
        self._fetch_helpers()
        with torch.inference_mode(False), evaluating(self):  # in inference mode, autocast casts weights at each use
            return ProofSearch(self.entailer, settings=self.search, **self.helpers)(problems)

    def build_layers(self, spec: ProofSpec) -> None:
        """Fetch the Entailer's pretrained weights, unless a checkpoint has supplied them."""
        self.entailer.loaded()
        if self.recompute:
            self.entailer.writer.model.gradient_checkpointing_enable({"use_reentrant": False})
            self.entailer.writer.model.disable_input_require_grads()  # its hook is not needed, and cannot be pickled

    def connect(self, stage: str) -> None:
        """Connect to the data, and choose the judge."""
        super().connect(stage)
        self.means.judge = NamedJudge(self.judge if stage == "test" else PROXY)
        if stage == "fit" and averages_weights(self.trainer):  # the callback is about to copy the whole model
            self._fetch_helpers()

    def configure_callbacks(self) -> list[Callback]:
        """Add the callback that writes a test's proofs."""
        return [*super().configure_callbacks(), ProofWriter()]

    def on_fit_start(self) -> None:
        """Fetch the helpers that the checkpoint of a resumed run has not supplied."""
        self._fetch_helpers()

    def on_train_start(self) -> None:
        """Embed the training sentences for the Entailer's chooser, if it has one."""
        super().on_train_start()
        if isinstance(self.entailer, PointingEntailer):
            self.embed_training_texts(self.entailer.chooser)

    def parameter_groups(self, trained: list[nn.Parameter]) -> list[ParameterGroup]:
        """Return T5's group, and then that of the chooser if there is one."""
        writing = set(self.entailer.writer.parameters())
        groups = super().parameter_groups([parameter for parameter in trained if parameter in writing])
        if choosing := [parameter for parameter in trained if parameter not in writing]:
            groups.append({"params": choosing, "lr": self.chooser_lr, "weight_decay": self.weight_decay})
        return groups

    def training_step(self, examples: Batch[StepExample]) -> TrainingOutput:
        """Teach the Entailer the next gold step of each partial proof: its premises and its conclusion."""
        return self.training_output(self.entailer.loss(examples.items) if examples else {})

    def validation_step(self, problems: Batch[Problem]) -> ProverOutput:
        """Search for each problem's proof, and score it against the gold tree."""
        proofs = self.prove(list(problems))
        self.means.update(proofs)
        return {"proofs": proofs}

    def predict_step(self, problems: Batch[Problem]) -> list[Prediction[Explanation | None]]:
        """Return one record for each problem, and draw a run's first few trees."""
        records = [prediction_record(proof) for proof in self.prove(list(problems))]
        for record in records if self.trainer.is_global_zero else ():
            self._drawn += 1
            if self._drawn <= _TREES_DRAWN:
                log.info(f"{drawn_prediction(record)}\n")
            elif self._drawn == _TREES_DRAWN + 1:
                log.info("`nsai proofs tree FILE` draws all the trees of an output file.")
        return [{**record, "explanation": record["explanation"] if self.explains else None} for record in records]

    def teardown(self, stage: str) -> None:
        """Say which judge the scores are by."""
        super().teardown(stage)
        if stage in {"validate", "test"} and self.trainer.is_global_zero:
            log.info(f"Conclusions were judged by the {self.means.judge.name} judge.")

    def conditions(self) -> Mapping[str, str]:
        """Name the judge."""
        return {"judge": self.means.judge.name}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store where each helper, whose weights the checkpoint holds, came from."""
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY]["helpers"] = {role: self._sources[role] for role in self.helpers}

    def build_from(self, checkpoint: dict[str, Any]) -> None:
        """Build the Entailer and those of the checkpoint's helpers that are still the ones named."""
        require("helpers" in checkpoint[KEY], "That is not the checkpoint of a prover.")
        super().build_from(checkpoint)
        kept = [role for role, source in checkpoint[KEY]["helpers"].items() if self._sources.get(role) == source]
        self.helpers = nn.ModuleDict({role: _empty_helper(role, self._sources[role]) for role in kept})
        wanted = ("entailer.", *(f"helpers.{role}." for role in kept))
        checkpoint["state_dict"] = {k: v for k, v in checkpoint["state_dict"].items() if k.startswith(wanted)}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Load the weights, and freeze the helpers, which only now have parameters."""
        result = super().load_state_dict(state_dict, strict, assign)
        self.helpers.requires_grad_(False).to(self.device)
        return result

    def _fetch_helpers(self) -> None:
        for role, source in self._sources.items():
            if role not in self.helpers:
                runs = self.run_folder.resolve().parent if self.run_folder else Path("runs")
                path = _checkpoint_of(role, source, runs)
                with torch.inference_mode(False):
                    self.helpers[role] = _trained_helper(role, path).to(self.device)
                if self.global_rank == 0:
                    log.info(f"The {role} is {path}")


def _empty_helper(role: str, name: str) -> nn.Module:
    """Make a helper with no weights yet. The state dict that it then loads says which model it is."""
    return Chooser(name) if role == "retriever" else PairScorer(name, frozen=True)


def _trained_helper(role: str, path: Path) -> nn.Module:
    checkpoint = read_checkpoint(path)
    require(
        checkpoint[KEY]["spec"].get("role") == role, f"{path} is not the checkpoint of a {role}. Check --model.{role}."
    )
    helper = _empty_helper(role, str(path))
    helper.load_state_dict({key.removeprefix("network."): value for key, value in checkpoint["state_dict"].items()})
    return helper.requires_grad_(False)


def _checkpoint_of(role: str, source: str, runs: Path) -> Path:
    """Find the checkpoint that ``source`` stands for: a path, or the name of runs of which the newest counts."""
    if source.endswith(".ckpt") or not re.fullmatch(r"[\w.-]+", source):
        return as_path(source)
    numbered = {
        int(number): path
        for path in runs.glob(f"{source}-*/checkpoints/best.ckpt")
        if (number := path.parts[-3].removeprefix(f"{source}-")).isdecimal()
    }
    if not numbered:
        raise UserError(
            f"The {role} is not trained yet: {runs} holds no run named {source}. Train it with\n"
            f"  nsai fit --config proofs/{source}\n"
            f"and the --data files and --trainer.default_root_dir of this command. "
            f"Or give --model.{role} a checkpoint, or null to go without."
        )
    return numbered[max(numbered)]
