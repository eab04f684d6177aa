import io
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import (
    AutoImageProcessor,
    AutoModel,
    AutoTokenizer,
    BitImageProcessorPil,
    Dinov2Config,
    Dinov2Model,
    ViTConfig,
    ViTForImageClassification,
)

from nsai.errors import UserError
from nsai.networks import PairScorer, PretrainedImageEncoder


@pytest.fixture
def published(tmp_path):
    config = Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28, hidden_dropout_prob=0.5
    )
    Dinov2Model(config).save_pretrained(tmp_path / "tiny")
    BitImageProcessorPil(image_mean=[0.2, 0.4, 0.6], image_std=[0.1, 0.2, 0.3]).save_pretrained(tmp_path / "tiny")
    return str(tmp_path / "tiny")


def assert_same_as_transformers(name, side):
    pixels = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    prepare = AutoImageProcessor.from_pretrained(name)
    inputs = prepare(Image.fromarray(pixels), do_resize=False, do_center_crop=False, return_tensors="pt")
    ours = PretrainedImageEncoder(name)(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
    torch.testing.assert_close(ours, AutoModel.from_pretrained(name)(**inputs).pooler_output, atol=1e-3, rtol=0)


def test_features_are_those_of_the_publishers_pipeline(published):
    assert_same_as_transformers(published, 28)


def test_dinov2_features_are_those_of_the_publishers_pipeline(real_data):
    assert_same_as_transformers("facebook/dinov2-small", 56)


def test_a_state_dict_rebuilds_the_model_without_its_source(published):
    images, encoder, file = torch.rand(2, 3, 28, 28), PretrainedImageEncoder(published), io.BytesIO()
    torch.save(encoder.state_dict(), file)
    shutil.rmtree(published)
    rebuilt = PretrainedImageEncoder(published)
    rebuilt.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(rebuilt(images), encoder(images))


@pytest.mark.parametrize("frozen", [True, False])
def test_only_a_tuned_model_has_dropout_and_gradients(published, frozen):
    images, encoder = torch.rand(2, 3, 28, 28), PretrainedImageEncoder(published, frozen)
    with torch.inference_mode():
        encoder(images)
    features = encoder.train()(images)
    assert features.requires_grad != frozen
    assert torch.equal(features, encoder(images)) == frozen
    assert not any(parameter.is_inference() for parameter in encoder.parameters())


def test_every_tuned_parameter_gets_a_gradient_as_ddp_demands(published):
    encoder = PretrainedImageEncoder(published, frozen=False)
    encoder(torch.rand(2, 3, 28, 28)).sum().backward()
    assert all(parameter.grad is not None for parameter in encoder.parameters() if parameter.requires_grad)


def test_grey_images_of_another_size_are_taken(published):
    encoder, grey = PretrainedImageEncoder(published, size=28), torch.rand(2, 1, 9, 9)
    torch.testing.assert_close(encoder(grey), encoder(grey.expand(-1, 3, -1, -1)))


@pytest.mark.parametrize(("size", "remedy"), [(None, "--data.size"), (8, "the encoder's `size`")])
def test_an_image_smaller_than_a_patch_is_refused(published, size, remedy):
    with pytest.raises(UserError, match=f"at least 14 pixels a side, not 8. Raise {remedy}"):
        PretrainedImageEncoder(published, size=size)(torch.rand(1, 3, 8, 8))


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(UserError, match="cannot be loaded"):
        PretrainedImageEncoder(str(tmp_path))(torch.rand(1, 3, 28, 28))


def test_a_state_dict_cannot_name_a_kernel_to_fetch(published):
    state = PretrainedImageEncoder(published).state_dict()
    saved = json.loads(state["_extra_state"])
    saved["config"] |= dict.fromkeys(["_attn_implementation_internal", "attn_implementation"], "stranger/kernel")
    rebuilt = PretrainedImageEncoder(published)
    rebuilt.load_state_dict(state | {"_extra_state": json.dumps(saved)})
    assert rebuilt.model.config._attn_implementation == "sdpa"


def test_no_kernel_is_asked_for(published):
    assert not PretrainedImageEncoder(published).loaded().use_kernels


@pytest.mark.parametrize("side", [16, 24])
def test_a_vit_classifier_gives_the_features_that_its_head_reads(side):
    config = ViTConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=16, patch_size=8)
    classifier, images = ViTForImageClassification(config).eval(), torch.rand(2, 3, side, side)
    classifier.save_pretrained("vit")
    BitImageProcessorPil(do_normalize=False).save_pretrained("vit")
    state = PretrainedImageEncoder("vit").state_dict()
    shutil.rmtree("vit")
    (rebuilt := PretrainedImageEncoder("vit")).load_state_dict(state)
    expected = classifier(images, interpolate_pos_encoding=True).logits
    torch.testing.assert_close(classifier.classifier(rebuilt(images)), expected)


@pytest.mark.parametrize("change", [{"num_hidden_layers": 2}, {"mlp_ratio": 2}])
def test_weights_that_the_model_lacks_are_refused(published, change):
    Dinov2Config.from_pretrained(published, **change).save_pretrained(published)
    with pytest.raises(UserError, match=r"does not bring \d+ of the weights of a Dinov2Model, such as encoder\.layer"):
        PretrainedImageEncoder(published).loaded()


def test_a_scorer_gets_a_new_head_only_to_train_it(tiny):
    AutoModel.from_pretrained(tiny / "bert").save_pretrained("headless")
    AutoTokenizer.from_pretrained(tiny / "bert").save_pretrained("headless")
    assert PairScorer("headless")([("a", "b")]).requires_grad
    with pytest.raises(UserError, match=r"such as classifier\.bias"):
        PairScorer("headless", frozen=True).loaded()
