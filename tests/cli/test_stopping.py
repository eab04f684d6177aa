import os

import pytest
import torch

from nsai.cli.stopping import as_reported
from nsai.errors import UserError
from tests.processes import rank_environments, run_forked


def lose_the_other_rank():
    torch.distributed.init_process_group("gloo")
    torch.distributed.barrier()
    if torch.distributed.get_rank() == 0:
        with pytest.raises(RuntimeError) as caught:
            torch.distributed.all_reduce(torch.ones(1))
        print(isinstance(as_reported(caught.value), UserError), flush=True)
    os._exit(0)


def test_a_lost_rank_is_reported_as_one():
    first, _ = run_forked(lose_the_other_rank, environments=rank_environments(devices=2))
    assert first.out.split()[-1:] == ["True"], first.err


def test_a_connection_of_the_users_own_keeps_its_error():
    with pytest.raises(RuntimeError) as caught:
        raise RuntimeError("The database said: Connection reset by peer")
    assert as_reported(caught.value) is caught.value
