"""Rules over a table, with no training."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from nsai.errors import require
from nsai.io.tables import TableFormat
from nsai.rules.engine import RuleEngine
from nsai.rules.explain.evidence import Explainer, cases_at_once, rounded
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Semantics
from nsai.rules.tables.binding import Binding, named_columns
from nsai.rules.tables.columns import read_columns


def run_rules(
    rules: RuleBase,
    table: Path,
    form: TableFormat = TableFormat(),
    semantics: Semantics = Semantics(),
    evidence: bool = True,
) -> Iterator[dict[str, Any]]:
    """For each row, ``{"facts": {id: confidence}, "evidence": ...}``. It streams, so memory stays flat."""
    binding = Binding(rules)
    require(
        not binding.perceived,
        f"{', '.join(binding.perceived[:8])} come from perception, which needs a trained network. "
        "Use `nsai fit` and `nsai predict`, or remove their `source: perception` to read their columns.",
    )
    engine, explainer = RuleEngine(rules, semantics), Explainer(binding, rules)
    ids = [fact.id for fact in rules.facts]
    roots = list(dict.fromkeys([*rules.final, *rules.supports]))
    for columns in read_columns(Path(table), named_columns(rules), form, cases_at_once(rules, 4096)):
        binding.check(columns.frame.columns, columns.origin)
        columns.learn_numbers(binding.input_columns)
        inference = engine(torch.from_numpy(binding.observe(columns)))
        cells = {name: columns.text(name) for name in binding.input_columns}
        chains = explainer.explain(inference, cells, roots) if evidence else None
        for row, confidences in enumerate(rounded(inference.confidences)):
            record: dict[str, Any] = {"facts": dict(zip(ids, confidences, strict=True))}
            if chains:
                record["evidence"] = next(chains)
            yield record | {"converged": False} if row in inference.unsettled else record
