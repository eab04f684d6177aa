"""Scale the images of a user's own ``Dataset``. Those of a table are scaled as their files are read."""

from torch import Tensor, nn

from nsai.io.pixel_range import range_of_tensors, scaled_tensors
from nsai.networks.pretrained import normalizes_images
from nsai.rules.cases import Cases
from nsai.rules.spec import RuleSpec


def with_pixel_range(spec: RuleSpec, trained: RuleSpec | None, encoder: nn.Module | None) -> RuleSpec:
    """Add the range of a model that is trained further, or else of the spec's sample, and scale that sample by it."""
    sample = spec.sample
    assert sample
    pixel_range = trained.pixel_range if trained else range_of_tensors(sample.inputs, normalizes_images(encoder))
    spec = spec.model_copy(update={"pixel_range": pixel_range})
    return spec.model_copy(update={"sample": with_scaled_images(sample, spec)})


def with_scaled_images(cases: Cases, spec: RuleSpec) -> Cases:
    """Return the cases with any images scaled as the training images were."""
    if not isinstance(cases.inputs, Tensor):
        return cases
    return cases._replace(inputs=scaled_tensors(cases.inputs, spec.pixel_range))
