"""DeepLog's side of the race, which runs in an environment of its own.

It compiles a task and prints a line of JSON with each answer's log-probability for the first example. Then, for each
line that it is sent, it prints the CPU seconds of a step.
"""

import json
import signal
import sys

import torch
from deeplog import (
    Compiler,
    SymTensor,
    get_all_symbols,
    parse_symbol,
    reshape,
    symbol_to_pretty_string,
    without_structure,
)
from deeplog.grounding.prolog import SimpleGrounder, str_to_rules
from deeplog.systems.deepproblog import Solver, compile_to_module

from benchmarks.logic.tasks import BATCH, TASKS, cpu_seconds

PATIENCE = 60  # CPU seconds to ground and compile, after which a signal ends the process


def main(name: str) -> None:
    task = TASKS[name]
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    head = f"nn(net,[I],V,[{','.join(task.values)}]) :: value(I,V)." if task.values else "net(I) :: value(I)."
    program = tuple(str_to_rules(f"{head}\n{task.peer_rules or task.rules}"))
    module = compile_to_module(Solver(SimpleGrounder()).get_result(program, parse_symbol(task.query)), Compiler())
    signal.setitimer(signal.ITIMER_PROF, 0)

    symbols = list(get_all_symbols(module.get_input_shape()))
    module, columns = reshape(module, input=SymTensor(symbols)), []
    for symbol in symbols:
        _, (number,), *value = without_structure(symbol)
        outcome = task.values.index(value[0][0]) if task.values else 0
        columns.append((int(number) - 1) * len(task.values or "ab") + outcome)
    logits, order = task.logits(), torch.tensor(columns)
    units = task.units and torch.tensor(task.units)

    def log_answers() -> torch.Tensor:
        probabilities = logits.softmax(dim=2)
        if units is None:
            return module(probabilities.flatten(1).index_select(1, order)).log()
        rows = probabilities[:, units].flatten(0, 1).flatten(1)
        return module(rows.index_select(1, order)).log().view(BATCH, -1).sum(dim=1, keepdim=True)

    names = [symbol_to_pretty_string(without_structure(one)) for one in get_all_symbols(module.get_output_shape())]
    print(json.dumps(dict(zip(names, log_answers()[0].tolist(), strict=True))), flush=True)
    labels = (torch.arange(BATCH) % len(names))[:, None]
    for _ in sys.stdin:
        print(cpu_seconds(lambda: log_answers().gather(1, labels).mean().neg().backward()), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
