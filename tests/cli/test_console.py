from transformers import BitImageProcessorPil, Dinov2Config, Dinov2ForImageClassification

from tests.fewshot.samples import digit_folders


def test_loading_a_pretrained_model_prints_nothing(nsai):
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    Dinov2ForImageClassification(config).save_pretrained("tiny")  # transformers would report its unused head
    BitImageProcessorPil().save_pretrained("tiny")
    digit_folders("support", {0: 1, 1: 1})
    settings = ["--config=fewshot/folder", "--data.support=support", "--model.backbone.name=tiny", "--data.size=14"]
    quiet = "--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu", "--trainer.precision=32"
    outcome = nsai("predict", *settings, "--input=support", *quiet, process=True)
    assert outcome.err == "Device: cpu. Precision: float32.\n"
