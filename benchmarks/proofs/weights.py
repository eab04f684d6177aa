"""Proof models for timing. They must write real steps, so they are trained, but only for a few minutes."""

from pathlib import Path

from benchmarks.harness import run_nsai

RUNS = Path(__file__).resolve().parents[2] / "runs/bench"
STEPS = {"verifier_small": 100, "navigator_small": 50, "corpus_retriever_small": 50, "task1_small": 80}


def brief_run(config: str) -> Path:
    """The checkpoint, which is trained unless it is there."""
    best = RUNS / f"{config}-1/checkpoints/best.ckpt"
    if not best.exists():
        for helper in ("verifier_small", "navigator_small") if config == "task1_small" else ():
            brief_run(helper)
        brief = f"--trainer.max_steps={STEPS[config]}", "--trainer.limit_val_batches=0"
        run_nsai("fit", f"--config=proofs/{config}", *brief, f"--trainer.default_root_dir={RUNS}")
    return best
