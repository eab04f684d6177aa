"""Bringing the checkpoints of earlier releases up to the present format, in memory."""

from collections.abc import Callable
from typing import Any

_FEWSHOT_LAYERS = ("log_scale", "embedding.", "place.", "place_branch_off.", "class_head.")


def _to_format_2(checkpoint: dict[str, Any], saved: dict[str, Any]) -> None:
    """Gather what format 1 kept about the training data, in a different way for each method, into one ``spec``."""
    preprocessing = saved.pop("preprocessing", {})
    spec: dict[str, Any] = {}
    if "symbols" in saved:
        spec = {key: saved.pop(key) for key in ("symbols", "input_shape", "checks_only")}
        if held := checkpoint.get("callbacks", {}).get("EmaPseudoLabels"):
            table = held["table"]
            held["explained"] = None if table is None else table.new_ones(len(table)).bool()
        spec |= {"implied_result": saved.pop("usual_result"), "features": preprocessing.get("features", ())}
    elif "layout" in saved:
        layout = saved.pop("layout")
        spec = {"perceived": layout["perceived"], "conclusions": layout["conclusions"]}
        spec["encoding"], saved["residual"] = preprocessing.get("encoding"), layout["residual"]
        saved["semantics"] = checkpoint["hyper_parameters"]["semantics"]
    elif "image_shape" in saved:
        spec = {key: saved.pop(key) for key in ("image_shape", "classes")}
        weights = checkpoint["state_dict"].items()
        checkpoint["state_dict"] = {f"network.{k}" if k.startswith(_FEWSHOT_LAYERS) else k: v for k, v in weights}
    elif "role" in saved or "helpers" in saved:
        spec = {"role": saved.pop("role", "entailer")}
    saved["spec"] = spec
    # Format 1 knew only the scores of a run's best checkpoint, and those are the only ones that are ever read.
    saved["scores"] = checkpoint.get("callbacks", {}).pop("RunCheckpoints", {}).get("best_scores", {})
    if config := saved.get("config"):
        config.pop("held_files", None)


MIGRATIONS: dict[int, Callable[[dict[str, Any], dict[str, Any]], None]] = {1: _to_format_2}
"""For each earlier format, what turns a checkpoint and its ``nsai`` entry into those of the next."""
