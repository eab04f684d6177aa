"""Applies rules to a table as they are written, with no training. This is ``nsai rules run``."""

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
    """Derive every fact for each row of a table. The table is read in batches, so memory stays flat.

    Args:
        rules: The rules, none of whose facts may come from perception.
        table: The file with the table.
        form: How to read that file.
        semantics: How confidences combine.
        evidence: Whether to add the evidence chains, which take most of the time.

    Yields:
        For each row, ``{"facts": {id: confidence}, "evidence": chain}``, with ``None`` for an undetermined fact. A row
        in which a cycle was cut off also has ``"converged": False``.
    """
    binding = Binding(rules)
    require(
        not binding.perceived,
        f"{', '.join(binding.perceived[:8])} come from perception, which needs a trained network. "
        "Use `nsai fit` and `nsai predict`, or remove their `source: perception` to read their columns.",
    )
    engine = RuleEngine(rules, semantics)
    explainer = Explainer(binding, rules)
    ids = [fact.id for fact in rules.facts]
    roots = list(dict.fromkeys([*rules.final, *rules.supports]))  # every derived fact, the final ones first
    for columns in read_columns(Path(table), named_columns(rules), form, cases_at_once(rules, most=4096)):
        binding.check(columns.frame.columns, columns.origin)
        columns.learn_numbers(binding.input_columns)
        inference = engine(torch.from_numpy(binding.observe(columns)))
        cells = {name: columns.text(name) for name in binding.input_columns}
        chains = explainer.explain(inference, cells, roots) if evidence else None
        for row, confidences in enumerate(rounded(inference.confidences)):
            record: dict[str, Any] = {"facts": dict(zip(ids, confidences, strict=True))}
            if chains is not None:
                record["evidence"] = next(chains)
            if row in inference.unsettled:
                record["converged"] = False
            yield record
