"""Print the speed comparisons on this kind of device, and write each one's lowest ratio to ``speed.json``.

python -m benchmarks.summary
"""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks.harness import KIND, RESULTS, results


class Race(NamedTuple):
    name: str
    seconds: dict[str, list[float]]  # of each contender's rounds

    def median(self, contender: str) -> float:
        return sorted(self.seconds[contender])[len(self.seconds[contender]) // 2]

    def ratio(self, peer: str, ours: str = "nsai") -> float:
        """Against the fastest contender whose name starts with ``peer``."""
        return min(self.median(name) for name in self.seconds if name.startswith(peer)) / self.median(ours)


def races(file: str, within: str = "") -> Iterator[Race]:
    for name, row in results(file).items():
        timings: dict[str, Any] = row["seconds"] if isinstance(row.get("seconds"), dict) else row
        rounds = {who: one["each"] for who, one in timings.items() if isinstance(one, dict) and "each" in one}
        if rounds and within in name:  # a target that was never reached is null
            yield Race(name, {who: [one or math.inf for one in each] for who, each in rounds.items()})


def comparisons() -> dict[str, tuple[list[Race], str, str]]:
    """The races of each, the peer, and nsai's contender."""
    episodes, in_bf16 = (
        [race for race in races("fewshot_speed", "training_episode") if race.name.endswith(kind)]
        for kind in (KIND, "cpu_bf16")
    )
    return {
        "abduction_vs_ablkit": (list(races("abduction_speed", "seconds_to")), "ablkit", "nsai"),
        "abduction_reasoning_vs_ablkit": (list(races("abduction_speed", "a_formula")), "ablkit", "nsai"),
        "rules_vs_fastest_peer": (list(races("rules_speed")), "klay", "nsai"),
        "logic_vs_fastest_peer": ([race for race in races("logic_speed") if len(race.seconds) > 1], "deeplog", "nsai"),
        "fewshot_vs_learn2learn": (episodes, "learn2learn_documented", "nsai"),
        "fewshot_vs_learn2learn_on_a_bfloat16_cpu": (in_bf16, "learn2learn_documented", "nsai"),
        "fewshot_vs_learn2learn_both_in_bfloat16": (in_bf16, "learn2learn_bf16", "nsai"),
        "proofs_vs_one_at_a_time": (list(races("proofs_speed", f"/{KIND}/")), "one_at_a_time", "nsai"),
    }


def main() -> None:
    lowest, by_size = {}, {}
    for title, (held, peer, ours) in comparisons().items():
        by_size[title] = {race.name: round(race.ratio(peer, ours), 2) for race in held}
        lowest[title] = min(by_size[title].values())
        print(f"\n{title}: {lowest[title]}× at the least")
        for race in held:
            print(f"  {race.name}: {by_size[title][race.name]}×")
            for who, each in race.seconds.items():
                print(f"    {who:<42}{race.median(who):>10.3g} s  ({min(each):.3g} to {max(each):.3g})")
    (RESULTS / "speed.json").write_text(json.dumps({"ratios": lowest, "by_size": by_size}, indent=1) + "\n")


if __name__ == "__main__":
    main()
