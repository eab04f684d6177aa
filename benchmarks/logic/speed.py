"""A training step through a program, beside DeepLog's: from a batch of 64 logits to their gradients, in CPU time.

python -m benchmarks.logic.speed PEER_PYTHON [TASK ...]

Both sides run on one thread, compile once beforehand, and must give the same probabilities.
"""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import torch

from benchmarks.harness import in_turns, record
from benchmarks.logic.tasks import BATCH, TASKS, Task, cpu_seconds
from nsai.logic.learning import Budgets, Example, Knowledge


def ours(task: Task) -> tuple[Callable[[], None], dict[str, float]]:
    """The step as `ProgramModel` takes it after its networks, and the first example's log-probabilities."""
    head = f"nn(net,[I],V,[{','.join(task.values)}])::value(I,V)." if task.values else "nn(net,[I])::value(I)."
    knowledge = Knowledge(f"{head}\n{task.rules}query({task.query}).", budgets=Budgets(max_nodes=500_000))
    structure = knowledge.structure(Example(1, knowledge.query), ())
    logits, order = task.logits(), torch.tensor([number - 1 for (number,) in structure.calls["net"]])
    no_chances, none_learned = torch.zeros(BATCH, 0, 2), torch.zeros(0, 1)
    labels = torch.tensor(structure.marginal_columns).repeat(BATCH)[:BATCH, None]

    def table() -> torch.Tensor:
        neural = {"net": logits.index_select(1, order).log_softmax(dim=2)}
        return structure.solver.table(structure.log_outcomes(no_chances, none_learned, neural))

    answers = dict(zip(map(str, structure.answers), table()[0, structure.marginal_columns].tolist(), strict=True))
    return lambda: table().gather(1, labels).mean().neg().backward(), answers


@contextlib.contextmanager
def deeplog(python: str, name: str, answers: dict[str, float]) -> Iterator[Callable[[int], float] | None]:
    """The peer's timer, or ``None`` if it does not compile the task in time."""
    command, environment = [python, "-m", "benchmarks.logic.peer", name], os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as peer:

        def timed(_: int) -> float:
            print(file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        try:
            if not (line := peer.stdout.readline()):
                assert peer.wait() == -signal.SIGPROF, f"The peer failed on {name}."
                yield None
                return
            for answer, value in json.loads(line).items():
                assert math.isclose(value, answers[answer], abs_tol=1e-3), (name, answer, value, answers[answer])
            yield timed
        finally:
            peer.kill()


def main(python: str, *names: str) -> None:
    torch.set_num_threads(1)
    for name in names or TASKS:
        start = time.process_time()
        step, answers = ours(TASKS[name])
        compiling = round(time.process_time() - start, 2)
        with deeplog(python, name, answers) as peer:
            contenders = {"nsai": lambda _, step=step: cpu_seconds(step)} | ({"deeplog": peer} if peer else {})
            record("logic_speed", name, {"seconds": in_turns(contenders, rounds=5), "compiling": compiling})


if __name__ == "__main__":
    main(*sys.argv[1:])
