"""Whole models, imported from ONNX: the gradient of every weight against PyTorch's."""

import re

import numpy as np
import onnx
import pytest

import spool
from differences import initialisers
from support import normal

torch = pytest.importorskip("torch", reason="needs PyTorch; `make test-all` runs it")
models = pytest.importorskip("bench.models")
transformers = pytest.importorskip("transformers")
functional = torch.nn.functional

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("ignore")]


def gradients_of(module, loss, dtype):
    module.to(dtype).zero_grad()
    loss(module, dtype).backward()
    return {n: w.grad.numpy().copy() for n, w in module.named_parameters() if w.grad is not None}


def largest_error(actual, exact):
    """Of any weight, as a share of the length of its gradient. Some, such as the bias of the keys,
    have none but rounding, so no length counts as under a thousandth of the median."""
    assert actual.keys() == exact.keys()
    floor = 1e-3 * np.median([np.linalg.norm(gradient) for gradient in exact.values()])
    return max(
        (np.linalg.norm(actual[name] - gradient) / max(np.linalg.norm(gradient), floor), name)
        for name, gradient in exact.items()
    )


def assert_matches(actual, module, loss, tolerance):
    """PyTorch in f64 is the truth. What it gives in f32 is shown for comparison."""
    theirs, exact = (gradients_of(module, loss, dtype) for dtype in (torch.float32, torch.float64))
    error, name = largest_error(actual, exact)
    print(
        f"{len(exact)} weights: {error:.1e} in {name}, {largest_error(theirs, exact)[0]:.1e} in f32"
    )
    assert error < tolerance, name


def export(module, example, path, mode=torch.onnx.TrainingMode.EVAL):
    """Without folding, the initialisers are the module's parameters."""
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n", 1: "m"}}, "training": mode}
    torch.onnx.export(module, example, path, do_constant_folding=False, dynamo=False, **options)
    return path


@pytest.mark.parametrize("training", [False, True], ids=["frozen statistics", "batch statistics"])
@pytest.mark.parametrize("model", [models.RESNET18, models.MOBILENET_V2], ids=lambda m: m.name)
def test_vision(model, training, tmp_path):
    module = model.module(training=training)
    for layer in module.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0
    x, labels = torch.from_numpy(normal(4, 3, 64, 64)), torch.tensor([3, 141, 592, 653])
    path = export(module, x, tmp_path / "model.onnx", torch.onnx.TrainingMode.PRESERVE)
    actual = spool.Trainer(path).gradients(x, labels)
    # With MobileNetV2 on a batch's statistics, PyTorch's own f32 is 2e-2 from its f64.
    assert_matches(
        actual, module, lambda m, dtype: functional.cross_entropy(m(x.to(dtype)), labels), 5e-2
    )


def test_lstm(tmp_path):
    class Tagger(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.out = torch.nn.Embedding(50, 24), torch.nn.Linear(64, 7)
            self.cells = torch.nn.LSTM(24, 32, num_layers=2, bidirectional=True)

        def forward(self, x):
            return self.out(self.cells(self.words(x))[0])

    def loss(module, _):
        return functional.cross_entropy(module(x).flatten(0, 1), labels.flatten())

    torch.manual_seed(0)
    module, x, labels = Tagger(), torch.randint(50, (20, 3)), torch.randint(7, (20, 3))
    actual = spool.Trainer(export(module, x[:2, :1], tmp_path / "model.onnx")).gradients(x, labels)
    assert_matches(actual, module, loss, 1e-5)


@pytest.mark.large
def test_minilm(download):
    """The hub's file, whose weights the module takes. A matrix is there transposed, and has only
    the name of the node that reads it."""
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    proto = onnx.load(path)
    weights = initialisers(proto)
    matrices = {
        node.input[1]: re.sub("MatMul$", "weight", node.name).strip("/").replace("/", ".")
        for node in proto.graph.node
        if node.op_type == "MatMul" and node.input[1] in weights
    }

    def as_parameters(arrays):
        return {matrices.get(n, n): x.T if n in matrices else x for n, x in arrays.items()}

    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    module = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    floats = {name: x for name, x in as_parameters(weights).items() if x.dtype == np.float32}
    module.eval().load_state_dict({name: torch.tensor(x) for name, x in floats.items()})

    torch.manual_seed(0)
    mask = (torch.arange(24) < torch.tensor([[24], [9], [17]])).long()
    inputs = {
        "input_ids": torch.randint(1000, 30000, mask.shape),
        "attention_mask": mask,
        "token_type_ids": torch.randint(2, mask.shape),
    }
    target = torch.randn(*mask.shape, 384)

    def loss(module, dtype):
        return functional.mse_loss(module(**inputs).last_hidden_state, target.to(dtype))

    actual = spool.Trainer(path, loss="mse").gradients(inputs, target)
    assert_matches(as_parameters(actual), module, loss, 1e-3)


@pytest.mark.large
def test_distilgpt2(download, tmp_path):
    """Its embedding is also its last layer."""

    class Logits(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(x, attention_mask=torch.ones_like(x), use_cache=False).logits

    def loss(module, _):
        return functional.cross_entropy(module(x).flatten(0, 1), labels.flatten())

    download("distilbert/distilgpt2", "config.json")
    folder = download("distilbert/distilgpt2", "model.safetensors").parent
    module = Logits(
        transformers.GPT2LMHeadModel.from_pretrained(folder, attn_implementation="eager")
    )
    torch.manual_seed(0)
    x, labels = torch.randint(50257, (2, 2, 16))
    path = export(module.eval(), x[:, :3], tmp_path / "model.onnx")
    actual = spool.Trainer(path).gradients(x, labels)
    path.unlink()
    assert_matches(actual, module, loss, 1e-3)
