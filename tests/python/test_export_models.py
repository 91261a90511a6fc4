"""Real models, fine-tuned for a few steps and exported."""

import numpy as np
import pytest

from support import check_export, normal, trained

models = pytest.importorskip("bench.models", reason="needs PyTorch; `make test-all` runs it")
files = pytest.importorskip("bench.zoo.files")

pytestmark = [pytest.mark.pytorch, pytest.mark.large]
IDS = np.int64([[101, 2023, 2003, 1037, 102], [101, 2178, 6251, 2182, 102]])


@pytest.mark.parametrize("training", [False, True], ids=["inference mode", "training mode"])
@pytest.mark.parametrize("model", [models.RESNET18, models.MOBILENET_V2], ids=lambda m: m.name)
def test_a_vision_model_with_a_new_head(model, training, folder):
    x = normal(2, *model.example_shape)
    trainer = trained(model.onnx(training=training), x, np.int64([9, 0]), lr=1e-4, new_head=10)
    assert not any(name.startswith("head.") for name in trainer.parameters())
    check_export(trainer, {"image": x}, 1e-4)


def test_minilm_with_a_head_on_its_tokens(download, folder):
    inputs = {"input_ids": IDS, "attention_mask": np.ones_like(IDS), "token_type_ids": 0 * IDS}
    source = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    check_export(trained(source, inputs, IDS % 3, lr=1e-4, new_head=3), inputs, 1e-4)


@pytest.mark.parametrize("options", [{"lora": 4}, {"lora": 4, "new_head": 7}], ids=str)
def test_distilgpt2(options, folder):
    inputs = {"input_ids": IDS, "attention_mask": np.ones_like(IDS)}
    inputs["position_ids"] = np.tile(np.arange(5), (2, 1))
    for layer in range(6):
        for half in ("key", "value"):
            inputs[f"past_key_values.{layer}.{half}"] = normal(2, 12, 0, 64)
    trainer = trained(files.exported("distilgpt2"), inputs, IDS % 7, lr=1e-4, **options)
    check_export(trainer, inputs, 1e-4)
