"""Scale the network's inputs from a user's own ``Dataset``. Those of a table are scaled as it is read."""

from typing import Any

from torch import Tensor, nn

from nsai.errors import require
from nsai.io.pixel_range import range_of_tensors, scaled_tensors
from nsai.networks.pretrained import normalizes_images
from nsai.networks.standardize import channel_statistics
from nsai.rules.cases import Cases
from nsai.rules.spec import RuleSpec


def with_scaling(spec: RuleSpec, trained: RuleSpec | None, encoder: nn.Module | None) -> RuleSpec:
    """Add the scaling of a model that is trained further, or else measure it on the spec's sample, and scale that."""
    sample = spec.sample
    assert sample
    scaling: dict[str, Any]
    if trained:
        scaling = {"pixel_range": trained.pixel_range, "feature_statistics": trained.feature_statistics}
    elif isinstance(sample.inputs, Tensor) and sample.inputs.ndim == 2:
        scaling = {"feature_statistics": tuple(part.tolist() for part in channel_statistics(sample.inputs))}
    else:
        scaling = {"pixel_range": range_of_tensors(sample.inputs, normalizes_images(encoder))}
    spec = spec.model_copy(update=scaling)
    return spec.model_copy(update={"sample": with_scaled_inputs(sample, spec)})


def with_scaled_inputs(cases: Cases, spec: RuleSpec) -> Cases:
    """Return the cases with their features or images scaled as those of training were."""
    inputs = cases.inputs
    if not isinstance(inputs, Tensor):
        return cases
    if spec.feature_statistics is None:
        return cases._replace(inputs=scaled_tensors(inputs, spec.pixel_range))
    require(
        inputs.shape[1:] == spec.input_shape,
        f"The model was trained on inputs of the shape {spec.input_shape}, not {tuple(inputs.shape[1:])}.",
    )
    inputs = inputs if inputs.is_floating_point() else inputs.float()
    mean, spread = inputs.new_tensor(spec.feature_statistics)
    return cases._replace(inputs=(inputs - mean) / spread)
