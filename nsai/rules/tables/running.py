"""Applies rules to a table as they are written, with no training. This is ``nsai rules run``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from nsai.errors import require
from nsai.io.cells import folded
from nsai.io.tables import TableFile, TableFormat
from nsai.rules.engine import RuleEngine
from nsai.rules.explain.evidence import Explainer, cases_at_once, remarks, rounded
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Semantics
from nsai.rules.tables.binding import Binding, column_types, named_columns
from nsai.rules.tables.unseen import UnseenValues


def run_rules(
    rules: RuleBase,
    table: Path,
    form: TableFormat = TableFormat(),
    semantics: Semantics = Semantics(),
    evidence: bool = True,
    id_column: str = "id",
) -> Iterator[dict[str, Any]]:
    """Derive every fact for each row of a table. The table is read in batches, so memory stays flat.

    Args:
        rules: The rules, none of whose facts may come from perception.
        table: The file with the table.
        form: How to read that file.
        semantics: How confidences combine.
        evidence: Whether to add the evidence chains, which take most of the time.
        id_column: Names each row, if the table has it.

    Yields:
        For each row, ``{"id": ..., "line": ..., "facts": {id: confidence}, "evidence": chain}``, with ``None`` for an
        undetermined fact. The id is the row's own, or else its position from 1. The line is where it starts in the
        file. It also has the row's `Remarks`, such as ``"exact": True``.
    """
    binding = Binding(rules)
    require(
        not binding.perceived,
        f"{', '.join(binding.perceived[:8])} come from perception, which needs a trained network. "
        "Use `nsai fit` and `nsai predict`, or remove their `source: perception` to read their columns.",
    )
    engine = RuleEngine(rules, semantics)
    explainer = Explainer(binding, rules, engine.is_constrained)
    ids = [fact.id for fact in rules.facts]
    roots = list(dict.fromkeys([*rules.final, *rules.supports]))  # every derived fact, the final ones first
    file = TableFile(Path(table), (named_columns(rules) | {folded(id_column)}).__contains__, form)
    binding.check(file.header, file.origin)
    types = column_types(file.chunks(), rules)
    unseen, first = UnseenValues(binding), 0
    for chunk in file.chunks(cases_at_once(rules, most=4096), types):
        inference = engine(torch.from_numpy(binding.observe(chunk)))
        unseen.look_in(chunk)
        cells = {name: chunk.text(name) for name in binding.input_columns} if evidence else {}
        chains = explainer.explain(inference, cells, roots) if evidence else None
        rows = zip(chunk.row_ids(id_column, first), chunk.lines.tolist(), rounded(inference.confidences), strict=True)
        all_remarks = remarks(inference, rules)
        first += len(chunk)
        for name, line, confidences in rows:
            record: dict[str, Any] = {"id": name, "line": line, "facts": dict(zip(ids, confidences, strict=True))}
            record |= next(all_remarks)
            if chains is not None:
                record["evidence"] = next(chains)
            yield record
    unseen.report()
