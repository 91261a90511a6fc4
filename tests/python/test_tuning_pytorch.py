"""What PyTorch's exporters write trains as the module does, whole or with adapters."""

import copy
from fnmatch import fnmatchcase

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import spool
from support import assert_close, normal, onnx_runtime

torch = pytest.importorskip("torch", reason="needs PyTorch; `make test-all` runs it")
exporters = pytest.importorskip("bench.zoo.exporters")
nn, functional = torch.nn, torch.nn.functional

pytestmark = pytest.mark.pytorch
both_exporters = pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])


class Buffered(nn.Module):
    """Has a buffer of each usual kind, and weights that look like them."""

    def __init__(self):
        super().__init__()
        angles = torch.arange(32.0)[:, None] * 100 ** -torch.linspace(0, 1, 4)
        buffers = {
            "mean": torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1),
            "std": torch.tensor([0.7, 0.8, 0.9]).view(1, 3, 1, 1),
            "centre": torch.randn(8),
            "variance": torch.rand(8) + 0.5,
            "eps": torch.tensor([1e-5]),
            "power": torch.tensor([2.0]),
            "scale": torch.tensor([0.35]),
            "mask": torch.full((32, 32), -torch.inf).triu(1),
            "lower": torch.ones(32, 32).tril(),
            "cos": angles.cos().repeat(1, 2),
            "sin": angles.sin().repeat(1, 2),
            "table": torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[None],
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)
        self.conv, self.slope = nn.Conv2d(3, 8, 3, padding=1), nn.PReLU()
        self.groups, self.plain = nn.GroupNorm(2, 8), nn.LayerNorm(8, elementwise_affine=False)
        self.first, self.last = nn.LayerNorm(8), nn.LayerNorm(8)
        self.query, self.key, self.out = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 1)
        self.positions = nn.Parameter(torch.randn(1, 16, 8))
        self.token = nn.Parameter(torch.zeros(1, 1, 8))
        self.gain = nn.Parameter(torch.full((8,), 0.1))
        nn.init.zeros_(self.query.bias)
        nn.init.zeros_(self.key.bias)

    def forward(self, x):
        x = self.slope(self.groups(self.conv((x - self.mean) / self.std)))
        x = functional.interpolate(x, scale_factor=2.0, mode="bilinear").clamp(-3, 3)
        x = (x.flatten(2).transpose(1, 2) - self.centre) / (self.variance + self.eps).sqrt()
        x = self.plain(x + self.positions + self.table[:, :16])
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1)
        y, n = self.first(x), x.shape[1]
        q = self.query(y)
        q = q * self.cos[:n] + torch.cat([-q[..., 4:], q[..., :4]], -1) * self.sin[:n]
        scores = q @ self.key(y).transpose(1, 2) * self.scale + self.mask[:n, :n]
        x = x + self.gain * (scores.softmax(-1) * self.lower[:n, :n] @ y)
        return self.out(self.last(x / (x.pow(self.power).mean(-1, keepdim=True) + self.eps).sqrt()))


class Shared(nn.Module):
    """A tied table, a layer that is called twice, and two layers that only start equal."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(20, 8), nn.Linear(8, 20, bias=False)
        self.head.weight = self.table.weight
        self.twice = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8))
        self.clones = nn.Sequential(*(copy.deepcopy(self.twice) for _ in range(2)))

    def forward(self, x):
        return self.head(self.clones(self.twice(self.twice(self.table(x)))))


def exported(exporter, module, x, folder):
    path = folder / "model.onnx"
    whole = exporters.Forward(module, module)
    getattr(exporters, exporter)(whole, {"x": (torch.from_numpy(x), {0: "n"})}, ["y"], path)
    return path


def follow(trainer, forward, parameters, x, folder):
    """A few steps on both sides end in one function, which is also that of the export."""
    optimizer = torch.optim.SGD(parameters, lr=trainer.learning_rate)
    target = normal(*forward(torch.from_numpy(x)).shape, seed=1)
    for _ in range(4):
        optimizer.zero_grad()
        loss = functional.mse_loss(forward(torch.from_numpy(x)), torch.from_numpy(target))
        loss.backward()
        optimizer.step()
        assert trainer.step(x, target) == pytest.approx(loss.item(), rel=1e-4)
    expected = [forward(torch.from_numpy(x)).detach().numpy()]
    assert_close(trainer.predict(x), expected)
    trainer.export("tuned.onnx")
    onnx.checker.check_model("tuned.onnx")
    assert_close(onnx_runtime(folder / "tuned.onnx").run(None, {"x": x}), expected)


@both_exporters
@pytest.mark.parametrize(
    ("kind", "x"),
    [(Buffered, normal(3, 3, 2, 2)), (Shared, np.arange(15).reshape(3, 5))],
    ids=["buffered", "shared"],
)
def test_the_parameters_train_and_nothing_else(exporter, kind, x, folder):
    torch.manual_seed(0)
    module = kind()
    path = exported(exporter, module, x, folder)
    trainer = spool.Trainer(path, loss="mse", optimizer=spool.SGD(lr=0.05))
    sizes = sorted(weight.size for weight in trainer.parameters().values())
    assert sizes == sorted(weight.numel() for weight in module.parameters())
    follow(trainer, module, module.parameters(), x, folder)


def test_a_buffer_that_looks_like_a_weight_is_known_from_the_newer_exporter(folder):
    module = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 2))
    projection = module[0].weight.detach()
    del module[0].weight
    module[0].register_buffer("weight", projection)
    path = exported("dynamo", module, normal(3, 4), folder)
    assert set(spool.Trainer(path, loss="mse").parameters()) == {"model.1.weight", "model.1.bias"}


class Nested(nn.Module):
    """Exporters rename most of these weights. The two blocks start equal."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Sequential(nn.Conv1d(3, 8, 1), nn.BatchNorm1d(8)))
        block = nn.TransformerEncoderLayer(8, 2, 12, dropout=0, batch_first=True)
        nn.init.normal_(block.self_attn.out_proj.bias)  # The newer exporter drops one of zeros.
        self.blocks = nn.ModuleList(copy.deepcopy(block) for _ in range(2))
        self.rnn, self.last = nn.LSTM(8, 5, batch_first=True), nn.Linear(5, 7, bias=False)

    def forward(self, x):
        x = self.features(x).transpose(1, 2)
        for block in self.blocks:
            x = block(x)
        return self.last(self.rnn(x)[0])


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_pattern_finds_renamed_weights_by_their_module(dynamo, folder):
    torch.manual_seed(0)
    module = Nested().eval()
    torch.onnx.export(module, (torch.randn(1, 3, 4),), "m.onnx", dynamo=dynamo)

    def sizes(**options):
        trainer = spool.Trainer("m.onnx", loss="mse", **options)
        return {name: weight.size for name, weight in trainer.parameters().items()}

    found = {}
    for pattern in (
        "features.0.0.*",
        "blocks.0.*",
        "blocks.1.*",
        "*.linear1.weight",
        "*.in_proj_*",
        "rnn.*",
        "last.weight",
    ):
        found[pattern] = sizes(trainable=pattern)
        theirs = [w.numel() for name, w in module.named_parameters() if fnmatchcase(name, pattern)]
        assert sum(found[pattern].values()) == sum(theirs), pattern
    assert not found["blocks.0.*"].keys() & found["blocks.1.*"].keys()
    adapters = sizes(lora=spool.Lora(2, targets=["*linear1*"]))
    assert {name.rpartition(".")[0] for name in adapters} == found["*.linear1.weight"].keys()


class Hybrid(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 16, 3, stride=2, padding=1)
        self.norm = nn.LayerNorm(16)
        self.qkv, self.up, self.down = nn.Linear(16, 48), nn.Linear(16, 24), nn.Linear(24, 5)

    def forward(self, x):
        x = self.conv(x).flatten(2).transpose(1, 2)
        heads = self.qkv(self.norm(x)).reshape(-1, 9, 3, 2, 8).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
        x = x + mixed.transpose(1, 2).flatten(2)
        return self.down(functional.gelu(self.up(x)).mean(1))


@both_exporters
def test_adapters_follow_the_same_adapters_in_pytorch(exporter, folder):
    torch.manual_seed(0)
    module, x = Hybrid(), normal(4, 3, 6, 6)
    path = exported(exporter, module, x, folder)
    trainer = spool.Trainer(path, loss="mse", lora=2, optimizer=spool.SGD(lr=0.5))
    ours = trainer.parameters()
    theirs = {name: torch.tensor(each, requires_grad=True) for name, each in ours.items()}
    # Exporters rename and transpose weights, but these differ in size.
    names = {weight.numel(): name for name, weight in module.named_parameters()}
    layers = {
        names[numpy_helper.to_array(each).size]: each.name
        for each in onnx.load(path).graph.initializer
        if f"{each.name}.lora_a" in ours
    }
    assert layers.keys() == {"conv.weight", "qkv.weight", "up.weight", "down.weight"}

    def forward(x):
        merged = {}
        for name, stored in layers.items():
            a, b = (theirs[f"{stored}.lora_{half}"].flatten(1) for half in "ab")
            weight = module.get_parameter(name)
            merged[name] = weight + 2 * (b @ a).view_as(weight)
        return torch.func.functional_call(module, merged, x)

    follow(trainer, forward, theirs.values(), x, folder)
    assert_close(trainer.parameters().values(), [each.detach().numpy() for each in theirs.values()])
