"""What the server of ``tests/processes.py`` imports once, for all the processes that are forked from it."""

import gc
import importlib
import os
import sys
import tempfile
from pathlib import Path

MODULES = [
    "nsai.cli.training",
    # A run imports these only when it needs them.
    "torch._dynamo",
    "matplotlib.figure",
    "matplotlib.backends.backend_agg",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.bert.modeling_bert",
    "transformers.models.t5.modeling_t5",
]


def _import_all():
    """Import the modules, and return what they wrote to standard error."""
    stderr = os.dup(2)
    with tempfile.TemporaryFile("w+") as printed:
        os.dup2(printed.fileno(), 2)
        try:
            for name in MODULES:
                importlib.import_module(name)
        finally:
            sys.stderr.flush()
            os.dup2(stderr, 2)
            os.close(stderr)
        printed.seek(0)
        return printed.read()


IMPORT_PATH = sys.path[:] = [str(Path(folder).absolute()) for folder in sys.path]

# The collector would go through every imported object, and a forked process would then copy their pages.
gc.disable()
PRINTED = _import_all()  # each forked process prints it again, so that tests see the warnings of imports
gc.freeze()
gc.enable()
