"""Models that PyTorch exports, and training as PyTorch does it."""

import numpy as np
import pytest

import spool
from support import assert_close, check_front_ends, cli, examples, normal, onnx_runtime

torch = pytest.importorskip("torch", reason="needs PyTorch; `make test-all` runs it")
exports = pytest.importorskip("bench.exports")
models = pytest.importorskip("bench.models")
training = pytest.importorskip("bench.training")

pytestmark = pytest.mark.pytorch
both_models = pytest.mark.parametrize("model", [models.MLP, models.CNN], ids=["mlp", "cnn"])


def test_resnet18_with_its_real_weights(download, folder):
    import timm

    weights = download("timm/resnet18.a1_in1k", "model.safetensors")
    module = timm.create_model("resnet18.a1_in1k", checkpoint_path=weights).eval()
    real = models.Model("resnet", models.LARGE, lambda: module)
    exports.export(real, folder / "resnet.onnx", training=False)
    cli("compile", "resnet.onnx", "-o", "resnet.tape")
    for batch in (1, 3):
        inputs = {"image": normal(batch, 3, 224, 224)}
        expected = onnx_runtime(folder / "resnet.onnx").run(None, inputs)
        check_front_ends("resnet.tape", inputs, expected, folder)


@pytest.mark.parametrize(
    "model", [models.RESNET18, models.RESNET50, models.MOBILENET_V2], ids=lambda model: model.name
)
def test_vision_models_agree_with_onnx_runtime_on_any_thread_count(model):
    path, inputs = model.onnx(training=False), {"image": normal(1, *model.example_shape)}
    tape = spool.compile(path)
    results = [spool.Session(tape, threads=count).run(None, inputs) for count in (1, 2, 3)]
    assert_close(results[0], onnx_runtime(path).run(None, inputs))
    assert len({logits.tobytes() for [logits] in results}) == 1


@both_models
def test_losses_follow_pytorch(model):
    batches = training.fashion_mnist(model, training.BATCH_SIZE)
    ours, _ = training.spool_step(model, batches)
    theirs = training.pytorch_step(model, batches, training.RATE, compiled=False)
    expected = [theirs() for _ in range(20)]
    actual = [ours() for _ in range(20)]
    assert actual[:2] == pytest.approx(expected[:2], rel=1e-4)
    assert actual == pytest.approx(expected, rel=training.TOLERANCE)


@both_models
def test_gradients_match_pytorch(model):
    x, labels = map(torch.from_numpy, examples(8, *model.example_shape))
    module = model.module(training=True)
    torch.nn.functional.cross_entropy(module(x), labels).backward()
    expected = {name: weight.grad.numpy() for name, weight in module.named_parameters()}

    actual = spool.Trainer(model.onnx(training=True)).gradients(x, labels)
    assert actual.keys() == expected.keys()
    # A bias before a batch norm has no gradient but rounding, so all share one scale.
    bound = 1e-4 * max(np.abs(gradient).max() for gradient in expected.values())
    for name, gradient in expected.items():
        np.testing.assert_allclose(actual[name], gradient, atol=bound, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        ("Adam", {"eps": 1e-4, "weight_decay": 0.1}),
        ("AdamW", {"eps": 1e-4, "betas": (0.8, 0.9)}),
    ],
)
def test_optimizers_match_pytorch(name, options):
    x, labels = map(torch.from_numpy, examples(8, 784))
    module = models.MLP.module(training=True)
    optimizer = getattr(torch.optim, name)(module.parameters(), **options)
    trainer = spool.Trainer(
        models.MLP.onnx(training=True), optimizer=getattr(spool, name)(**options)
    )
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(x), labels).backward()
        optimizer.step()
        trainer.step(x, labels)
    actual = trainer.parameters()
    for key, weight in module.named_parameters():
        assert_close([actual[key]], [weight.detach().numpy()])


def test_reads_pytorch_tensors():
    session = spool.Session(models.MLP.onnx(training=False))
    x = torch.randn(784, 3).T
    assert_close(session.call("predict", x), session.call("predict", x.numpy()), 0)
    with pytest.raises(spool.Error, match="bf16"):
        session.call("predict", x.bfloat16())
