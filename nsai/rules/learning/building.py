"""Building a `RuleModel` from the description of its data."""

from torch import nn

from nsai.errors import require
from nsai.networks.probing import output_width
from nsai.rules.engine import RuleEngine
from nsai.rules.learning.model import Layout, RuleModel
from nsai.rules.learning.perception import Perception
from nsai.rules.settings import Learning, Semantics
from nsai.rules.spec import RuleSpec

_ADVICE = "Set --model.encoder to nsai.networks.PretrainedTextEncoder for text, or nsai.networks.ConvNet for images."


def build_model(
    spec: RuleSpec,
    encoder: nn.Module | None = None,
    residual: bool = False,
    dropout: float = 0.0,
    semantics: Semantics = Semantics(),
    learning: Learning = Learning(),
    width: int | None = None,
    fixed_rules: bool = False,
) -> RuleModel:
    """Build an untrained model for the data that ``spec`` describes.

    Args:
        spec: Gives the rules, the network's outputs and the shape of its input.
        encoder: Maps the inputs to ``[cases, width]``. Without one, the network is linear.
        residual: Whether the network may also shift the conclusions directly.
        dropout: The share of the encoder's features to drop in training.
        semantics: How confidences combine.
        learning: What training may change in the rules.
        width: The size of the encoder's output, if a checkpoint has it. Otherwise the encoder is called to find it.
        fixed_rules: Whether the rules' weights are constants, whatever ``learning`` says.
    """
    layout = Layout(list(spec.perceived), list(spec.conclusions), residual)
    encoder = nn.Identity() if encoder is None else encoder
    if width is None:
        _require_inputs_where_needed(spec, layout)
        width = output_width(encoder, spec.input_shape, _ADVICE) if layout.outputs else 0
    perception = Perception(encoder, width, layout.outputs, dropout) if layout.outputs else None
    engine = RuleEngine(spec.rules, semantics, None if fixed_rules else learning, spec.perceived)
    return RuleModel(engine, layout, perception, learning.leak)


def _require_inputs_where_needed(spec: RuleSpec, layout: Layout) -> None:
    require(
        not layout.outputs or spec.has_inputs,
        "A residual needs inputs for the network: set --data.features, --data.text or --data.image, "
        "or give a Dataset's items `inputs`.",
    )
    require(
        bool(layout.outputs) or not spec.has_inputs,
        "The network has inputs and nothing to do: every fact has a column or a rule, and there is no "
        "residual. Give a fact `source: perception` if its column holds labels, or set --model.residual true.",
    )
