"""Records the ATen operations that code runs on the CPU, and finds those that another device would refuse.

The oracles are torch's own tables: ``native_functions.yaml`` says which operations have an MPS kernel, and the
docstring of ``torch.use_deterministic_algorithms`` lists those that have no deterministic form on CUDA.
"""

import functools
import re
import traceback
from importlib.resources import files

import torch
import yaml
from torch.utils._python_dispatch import TorchDispatchMode

# On a CPU, the host's tensors look like the device's. This code only ever gets the host's.
HOST_ONLY = (
    "nsai.io.",
    "nsai.abduction.examples.",
    "nsai.fewshot.evaluation.Scored.",
    "nsai.rules.explain.evidence._rounded_array",
    "nsai.rules.tables.",
)

# torch itself picks these for the CPU, in place of what it would pick on a GPU.
CPU_CHOICES = re.compile(r"_for_cpu|mkldnn")


def _always(*_, **__):
    return True


def _option(position, name, values):
    """Make a test of whether the argument with this position and name has one of the values."""
    return lambda *args, **options: (args[position] if len(args) > position else options.get(name)) in values


# For each entry of torch's list, the ATen operations that it stands for, and for which arguments.
REFUSED_IN_DETERMINISTIC_MODE = {
    "AvgPool3d": ("avg_pool3d_backward", _always),
    "AdaptiveAvgPool2d": ("_adaptive_avg_pool2d_backward", _always),
    "AdaptiveAvgPool3d": ("_adaptive_avg_pool3d_backward", _always),
    "AdaptiveMaxPool2d": ("adaptive_max_pool2d_backward", _always),
    "MaxPool3d": ("max_pool3d_with_indices_backward", _always),
    "FractionalMaxPool2d": ("fractional_max_pool2d_backward", _always),
    "FractionalMaxPool3d": ("fractional_max_pool3d_backward", _always),
    "MaxUnpool1d": ("max_unpool2d", _always),
    "MaxUnpool2d": ("max_unpool2d", _always),
    "MaxUnpool3d": ("max_unpool3d", _always),
    "interpolate": (r"_?upsample_\w*(linear|cubic)\w*_backward", _always),
    "ReflectionPad1d": ("reflection_pad1d_backward", _always),
    "ReflectionPad2d": ("reflection_pad2d_backward", _always),
    "ReflectionPad3d": ("reflection_pad3d_backward", _always),
    "NLLLoss": ("nll_loss2d_forward", _always),  # the kernel for [rows, classes] is deterministic, and has no check
    "CTCLoss": ("_ctc_loss_backward", _always),
    "EmbeddingBag": ("_embedding_bag_backward", _option(8, "mode", [2])),  # 2 is "max"
    "put_": ("put_?", _always),
    "histc": ("histc", _always),
    "bincount": ("bincount", lambda values, weights=None, *_, **__: weights is not None),
    "median": ("(nan)?median", lambda *args, **_: len(args) > 1),
    "grid_sample": (r"grid_sampler_\dd_backward", _always),
    "cumsum": ("cumsum_?", lambda values, *_, **__: values.is_floating_point()),
    "scatter_reduce": ("scatter_reduce_?", _option(4, "reduce", ["prod"])),
    "resize_": ("resize_", lambda values, *_, **__: values.is_quantized),
    "index_reduce": ("index_reduce_?", _always),  # The list leaves it out, but its CUDA kernel has the check.
}


def listed_as_nondeterministic():
    """Name the layers and functions that torch says will throw in deterministic mode."""
    section = torch.use_deterministic_algorithms.__doc__.partition("operations will throw a")[2].partition(
        "In addition"
    )[0]
    return set(re.findall(r"\* :\w+:`torch[\w.]*\.(\w+)`", section))


@functools.cache
def _declarations():
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text(encoding="utf-8")
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}


@functools.cache
def _has_mps_kernel(name):
    entry = _declarations().get(name, {})
    if "structured_delegate" in entry and _has_mps_kernel(entry["structured_delegate"]):
        return True
    if "dispatch" not in entry:  # It is made of other operations, unless it has a delegate.
        return "structured_delegate" not in entry
    backends = {backend.strip() for key in entry["dispatch"] for backend in key.split(",")}
    return any(backend == "MPS" or backend.startswith("Composite") for backend in backends)


@functools.cache
def _cuda_checks(name):
    return [check for pattern, check in REFUSED_IN_DETERMINISTIC_MODE.values() if re.fullmatch(pattern, name)]


@functools.cache
def _is_composite(operation):
    return operation.namespace == "aten" and operation.has_kernel_for_dispatch_key("CompositeImplicitAutograd")


def _faults(operation, args, options, result):
    full_name = operation.name().removeprefix("aten::")
    name = full_name.partition(".")[0]
    if not _has_mps_kernel(full_name) and not CPU_CHOICES.search(name):
        yield f"{name} has no MPS kernel"
    if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
        yield "MPS has no float64"
    if name.startswith("scatter_reduce") and args[0].dtype == torch.int64 and args[4] in ("amin", "amax"):
        yield f"MPS has no int64 {args[4]}"  # before torch 2.13; the table does not go into dtypes
    if any(check(*args, **options) for check in _cuda_checks(name)):
        yield f"{name} is not deterministic on CUDA"


class Operations(TorchDispatchMode):
    """While it is active, notes each operation's name in ``seen``, and in ``faults`` why a device would refuse it."""

    def __init__(self):
        super().__init__()
        self.seen = set()
        self.faults = set()  # each with the function of nsai that it arose in

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Nothing is compiled here, and hiding each call from the compiler doubles its cost.

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        options = kwargs or {}
        if _is_composite(operation):  # In inference mode, autograd has not already broken it up.
            with self:
                return operation.decompose(*args, **options)
        result = operation(*args, **options)
        self.seen.add(operation)
        if faults := list(_faults(operation, args, options, result)):
            frames = (frame for frame, _ in traceback.walk_stack(None))
            callers = [f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}" for frame in frames]
            place = next((caller for caller in callers if caller.startswith("nsai.")), "elsewhere")
            if not place.startswith(HOST_ONLY):
                self.faults.update((fault, place) for fault in faults)
        return result
