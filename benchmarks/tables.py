"""Write the manual's tables from ``benchmarks/results``.

python -m benchmarks.tables

A table follows a line ``<!-- table: NAME -->``, where NAME is the function here that gives its rows.
"""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import results
from benchmarks.summary import Race, races

DOCS = Path(__file__).resolve().parents[1] / "docs"
MACHINES = {"cpu": "plain CPU", "cpu_bf16": "bfloat16 CPU", "cuda": "H100"}
Rows = Iterator[Sequence[object]]


def percent(scores: float | list[float], spread: bool = False, digits: int = 1) -> str:
    scores = scores if isinstance(scores, list) else [scores]
    ends = f" ({100 * min(scores):.1f}–{100 * max(scores):.1f})" * (spread and len(scores) > 1)
    return f"{100 * statistics.fmean(scores):.{digits}f}{ends}"


def figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.{1 if value >= 10 else 2}f}"


def duration(seconds: float) -> str:
    if seconds == math.inf:
        return "not reached"
    scale, unit = next((pair for pair in [(1, "s"), (1e3, "ms")] if seconds * pair[0] >= 0.5), (1e6, "µs"))
    return f"{figure(seconds * scale)} {unit}"


def beside(race: Race, contender: str, base: str = "nsai") -> str:
    """A contender's time, and how many times that of the base it is."""
    if contender not in race.seconds:
        return ""
    ratio = race.median(contender) / race.median(base)
    return duration(race.median(contender)) + f" ({figure(ratio)}×)" * (contender != base and ratio < math.inf)


def abduction_accuracy() -> Rows:
    found = results("abduction_accuracy")
    yield "task", "supervision", "seeds", "symbols", "results", "corrected", "results with LeNet"
    for key, task, supervision in [
        ("digits_sum", "`digits_sum`", "sums"),
        ("mnist_add_1", "`mnist_add`, 1 digit", "sums"),
        ("mnist_add_15", "`mnist_add`, 15 digits", "15-digit sums"),
        ("mnist_add_100", "`mnist_add`, 100 digits", "100-digit sums"),
        ("hwf_published", "`hwf`, published split", "values"),
        ("hwf_clean", "`hwf`, clean split", "values"),
        ("checksum", "`checksum`", "validity and 50 labels"),
        ("checksum_none", "`checksum`", "the 50 labels alone"),
    ]:
        row, lenet = found[key], found.get(f"{key}_lenet")
        scores = percent(row["symbol_accuracy"]), percent(row["accuracy"], True), percent(row["corrected_accuracy"])
        yield task, supervision, len(row["accuracy"]), *scores, percent(lenet["accuracy"]) if lenet else ""


def formula_accuracy() -> Rows:
    found, modes = results("abduction_accuracy"), ("none", "self_training", "abduction")
    yield "labels", "network for c", "no signal", "self-training", "abduction"
    for labels, network, *keys in [
        *(("a and b", kind, *(f"{kind}_{mode}" for mode in modes)) for kind in ("shared", "separate")),
        ("100 digits", "shared", "100_labels_none", "", "100_labels"),
        ("10 digits", "shared", "", "", "10_labels"),
        ("10 digits, with no frequency correction or annealing", "shared", "", "", "10_labels_unguarded"),
        ("none", "shared", "", "", "0_labels"),
    ]:
        yield labels, network, *(key and percent(found[f"formula_{key}"]["slot4_accuracy"]) for key in keys)


def splice_accuracy() -> Rows:
    found, sizes = results("rules_accuracy"), (20, 50, 200, 2190)
    yield "labels", *(f"{size:,}" for size in sizes)
    for name, key in [
        ("nsai", "accuracy"),
        ("the same model with its residual off", "accuracy_without_network"),
        ("gradient boosting", "boosting"),
    ]:
        yield name, *(percent(found[f"splice_{size}"][key], key == "accuracy") for size in sizes)


def _fewshot(config: str, run: str) -> dict:
    return next(row for name, row in results(f"fewshot_{config}").items() if name.startswith(f"{run}/"))


def omniglot_accuracy() -> Rows:
    row, shapes = _fewshot("omniglot", "fpn"), [(way, shot) for way in (5, 20) for shot in (1, 5)]
    yield "", *(f"{way}-way {shot}-shot" for way, shot in shapes)
    off = f"with its branch off afterwards (λ = {row['final']['lambda']:.2f})"
    for name, key in [("FPN", "accuracy"), (off, "accuracy_branch_off")]:
        yield name, *(percent(row["test"][f"{key}_{way}way_{shot}shot"], digits=2) for way, shot in shapes)
    yield "ProtoNet as published (Snell et al., 2017)", 98.8, 99.7, 96.0, 98.9


def miniimagenet_accuracy() -> Rows:
    damages = "blur=1.0", "noise=0.1", "wrong_labels=0.4"
    yield "", "1-shot", "5-shot", "blur of 1 pixel", "noise of 0.1", "40% wrong labels"
    share = _fewshot("miniimagenet", "fpn")["final"]["lambda"]
    for name, config, run, key in [
        ("FPN on Conv4 (`fewshot/miniimagenet`)", "", "fpn", ""),
        ("the same second branch with no fuzzy layer", "", "branch_without_rules", ""),
        ("ProtoNet, normalised, with a learned scale", "", "scaled_protonet", ""),
        ("ProtoNet", "", "protonet", ""),
        (f"the FPN with its branch off afterwards (λ = {share:.2f})", "", "fpn", "_branch_off"),
        ("frozen DINOv2, which has seen ImageNet (`fewshot/miniimagenet_dinov2`)", "_dinov2", "frozen", ""),
    ]:
        row = _fewshot(f"miniimagenet{config}", run)
        clean = (percent(row["test"][f"accuracy{key}{ending}"]) for ending in ("", "_5way_5shot"))
        yield name, *clean, *(percent(row[damage][f"accuracy{key}"]) if damage in row else "" for damage in damages)


def fewshot_paper_accuracy() -> Rows:
    yield "5-way", "ProtoNet", "FPN", "with its branch off", "final λ", "mean firing", "the source reports"
    for data, shot, reported in [
        ("miniImageNet", 1, 49.38),
        ("miniImageNet", 5, 67.84),
        ("Omniglot", 1, ""),
        ("Omniglot", 5, ""),
    ]:
        plain, fuzzy = (_fewshot(f"{data.lower()}_paper", f"5way_{shot}shot/{run}") for run in ("protonet", "fpn"))
        scores = plain["test"]["accuracy"], fuzzy["test"]["accuracy"], fuzzy["test"]["accuracy_branch_off"]
        final = f"{fuzzy['final']['lambda']:.2f}", f"{fuzzy['final']['mean_firing']:.0e}"
        yield f"{data}, {shot}-shot", *map(percent, scores), *final, reported


def proofs_accuracy() -> Rows:
    found = results("proofs_accuracy")
    yield "", "Leaves", "Steps", "Intermediates", "Overall", "Overall on dev", "the source, large models, by BLEURT"
    for key, name, source in [
        ("task1", "**task 1**", 40.0),
        *((f"ablation/without_{score}", f"without {score.upper()}", "") for score in "pvr"),
        ("source/search", "with the source's search", ""),
        ("ablation/short", "2 epochs and no dropout", ""),
        ("ablation/t5", "that, with T5 in place of flan-T5", ""),
        ("source/entailer", "that, with `TextEntailer` and no subgoals", ""),
        ("task2", "**task 2**", 35.6),
        ("ablation/tenth", "all four models on 10% of the trees, with no dropout", ""),
        ("task3/official_sentences", "**task 3**, the official 25 sentences", 7.1),
        ("task3", "**task 3**, own retrieval from the corpus", ""),
    ]:
        row, dev = found[f"{key}/test"], found.get(f"{key}/dev")
        parts = ("leaves", "steps", "intermediates")
        pairs = (f"{percent(row[f'{part}_f1'])} / {percent(row[f'{part}_all_correct'])}" for part in parts)
        yield name, *pairs, *(percent(one["overall_all_correct"]) if one else "" for one in (row, dev)), source


def abduction_training_speed() -> Rows:
    yield "time to", "nsai", "nsai with AdamW", "nsai with every label", "ABLkit, search", "ABLkit, `GroundKB`"
    for race in races("abduction_speed", "percent"):
        name = race.name.removeprefix("seconds_to_").replace("_percent_", "% ").replace("_", " ")
        contenders = "nsai", "nsai_adamw", "nsai_true_labels", "ablkit_search", "ablkit_ground"
        yield name, *(beside(race, who) for who in contenders)


def abduction_reasoning_speed() -> Rows:
    yield "classifier", "nsai", "nsai, soft", "ABLkit, search", "ABLkit, `GroundKB`"
    for race, name in zip(races("abduction_speed", "a_formula"), ["99% right", "20% right"], strict=True):
        yield name, *(beside(race, who) for who in ("nsai", "nsai_soft", "ablkit_search", "ablkit_ground"))
    compiling = results("abduction_speed")["seconds_to_compile_hwf_7"]
    yield "compiling, once", duration(compiling["nsai"]), "", "", duration(compiling["ablkit_ground"])


def rules_speed() -> Rows:
    yield "rules", "nsai", "nsai, learning every weight and strength", "KLay 0.1.2", "LTNtorch 1.0.2"
    for race in sorted(races("rules_speed"), key=lambda race: len(race.name)):
        klay = min((who for who in race.seconds if who.startswith("klay")), key=race.median)
        contenders = "nsai", "nsai_learning_every_weight_and_strength", klay, "ltn"
        yield f"{int(race.name.split('_')[-2]):,}", *(beside(race, who) for who in contenders)


def logic_accuracy() -> Rows:
    yield "config", "seeds", "test accuracy", "exact"
    for row in results("logic_accuracy").values():
        seeds = ", ".join(map(str, row["seed"]))
        yield f"`logic/{row['config']}`", seeds, percent(row["accuracy"], True), "yes" if min(row["exact"]) else "no"


def logic_speed() -> Rows:
    yield "task", "nsai", "DeepLog 5.0.0"
    for race in races("logic_speed"):
        yield f"`{race.name}`", beside(race, "nsai"), beside(race, "deeplog") or "did not compile"


def rules_run_speed() -> Rows:
    found = results("rules_speed")
    yield "rows", "with evidence", "`--no-evidence`", "peak memory"
    for rows in (10_000, 100_000):
        full, bare = (found[f"rules run, {rows} rows{flag}"] for flag in ("", " --no-evidence"))
        yield (
            f"{rows:,}",
            duration(full["seconds"]),
            duration(bare["seconds"]),
            f"{max(full['peak_mib'], bare['peak_mib'])} MiB",
        )


def fewshot_speed() -> Rows:
    found, accuracies = {race.name: race for race in races("fewshot_speed")}, results("fewshot_speed")["accuracy/cuda"]
    accuracies["nsai_scaled"] = results("fewshot_speed")["accuracy/cpu/nsai_scaled"]["accuracy"]
    columns = {
        f"{MACHINES[kind]}, {shot}": f"training_episode{ending}/{kind}"
        for kind in MACHINES
        for shot, ending in [("5-shot", ""), ("1-shot", "_1shot")]
        if f"training_episode{ending}/{kind}" in found
    }
    yield "a training episode", *columns, "accuracy after 1,260 episodes"
    for name, who in [
        ("nsai at its default precision", "nsai"),
        ("nsai with its default distances", "nsai_scaled"),
        ("nsai, float32", "nsai_fp32"),
        ("nsai with `pool_first: false`, bfloat16", "nsai_published_order"),
        ("nsai with `pool_first: false`, float32", "nsai_published_order_fp32"),
        ("learn2learn as documented, float32", "learn2learn_documented"),
        ("learn2learn, preloaded, float32", "learn2learn"),
        ("learn2learn, preloaded, bfloat16", "learn2learn_bf16"),
    ]:
        yield (
            name,
            *(beside(found[key], who) for key in columns.values()),
            percent(accuracies[who]) if who in accuracies else "",
        )


def fewshot_scoring_speed() -> Rows:
    yield "scoring 2,000 test episodes", "nsai", "learn2learn"
    for race in races("fewshot_speed", "scoring"):
        yield MACHINES[race.name.partition("/")[2]], beside(race, "nsai"), beside(race, "learn2learn")


def proofs_speed() -> Rows:
    yield "machine", "weights", "problems", "nsai", "one at a time"
    for race in races("proofs_speed"):
        weights = "fully trained" if race.name.startswith("trained") else "briefly trained"
        _, kind, size = race.name.split("/")
        yield (
            MACHINES[kind],
            weights,
            size.removesuffix("_problems"),
            beside(race, "nsai"),
            beside(race, "one_at_a_time"),
        )


def proofs_decoder() -> Rows:
    yield "answers", "nsai", "`generate`, one batch", "`generate`, two batches"
    for race in races("proofs_decoder"):
        answers = "of 8 tokens" if race.name.startswith("fixed_length") else "to their end"
        yield answers, *(beside(race, who) for who in ("nsai", "generate_in_one_batch", "generate_in_two"))


def epochs() -> Rows:
    yield "config", "`nsai fit`, a step", "the bare loop", "ratio", "added"
    for config, row in results("epochs").items():
        fit, bare = row["fit_ms_a_step"], row["bare_ms_a_step"]
        name = f"`{config}`" + ", training steps only" * (not row["whole_epoch"])
        yield (
            name,
            duration(fit / 1000),
            duration(bare / 1000),
            f"{row['ratio']:.2f}×" if bare > 1 else "",
            duration((fit - bare) / 1000) if fit > bare else "",
        )


def start_up() -> Rows:
    yield "command", "seconds"
    for command, seconds in results("features")["start-up"].items():
        if command != "hardware":
            yield f"`{command}`" if command.startswith("import") else f"`nsai {command}`", seconds


def _jobs() -> list[tuple[str, dict]]:
    rows = [(name.rpartition("/"), row) for name, row in results("features").items() if "/" in name]
    rows.sort(key=lambda pair: (pair[0][0], len(pair[0][2]), pair[0][2]))
    return [(f"{kind.replace('/', ', ')}: {size.replace('_', ' ')}", row) for (kind, _, size), row in rows]


def fitting() -> Rows:
    parts = "training steps", "validation", "pseudo-label rescan", "TensorBoard", "saving"
    yield "input", "whole", "MiB", "reading the bytes", "loading and compiling", "that again", *parts
    for name, row in _jobs():
        fit, loads = row["fit"], (row[run]["loading and compiling"] for run in ("fit", "fit again"))
        first = f"{fit['seconds']:.1f}", fit["peak_mib"], *(f"{x:.2f}" for x in (row["reading"]["seconds"], *loads))
        yield name, *first, *(f"{fit[part]:.2f}" if part in fit else "" for part in parts)


def predicting() -> Rows:
    commands, calls = (
        ("predict one", "predict many", "predict many, bare", "test"),
        ("loading", "first", "one", "many", "network"),
    )
    yield (
        "input",
        "`predict`, one",
        "many",
        "many, answers only",
        "`test`",
        "MiB",
        "Python: loading",
        "first",
        "one",
        "many",
        "in networks",
    )
    for name, row in _jobs():
        seconds = [f"{row[command]['seconds']:.2f}" for command in commands]
        yield name, *seconds, row["predict many"]["peak_mib"], *(f"{row['python'][call]:.2f}" for call in calls)


def _table(match: re.Match[str]) -> str:
    header, *rows = globals()[match[1]]()
    lines = ("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])
    return "\n".join([f"<!-- table: {match[1]} -->", *lines, ""])


def with_tables(page: Path) -> str:
    return re.sub(r"<!-- table: (\w+) -->\n(?:\|.*\n)*", _table, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(with_tables(page), encoding="utf-8")
