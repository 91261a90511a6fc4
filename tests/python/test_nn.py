"""spool.nn, against NumPy and against the C++ layers."""

import pickle
import re

import numpy as np
import pytest

import formulas as f
import spool
from spool import nn
from support import ROOT, assert_close, examples, normal


def attention(x, w, heads=4, shared=4, rotary=False, causal=False):
    every = x @ w["in_proj_weight"].T + w["in_proj_bias"]
    every = every.reshape(*x.shape[:2], heads + 2 * shared, -1).swapaxes(1, 2)
    q, k, v = np.split(every, [heads, heads + shared], 1)
    if rotary:
        q, k = (f.rotary(each, np.arange(x.shape[1])) for each in (q, k))
    y = f.attention(q, k, v, causal=causal).swapaxes(1, 2).reshape(x.shape)
    return y @ w["out_proj.weight"].T + w["out_proj.bias"]


def block(x, w):
    def affine(name, x):
        return (x * w[f"{name}.weight"] if "norm" in name else x @ w[f"{name}.weight"].T) + w[
            f"{name}.bias"
        ]

    own = {path.removeprefix("self_attn."): weight for path, weight in w.items()}
    x = x + attention(affine("norm1", f.standardized(x)), own, 4, 2, rotary=True, causal=True)
    return x + affine("linear2", f.gelu(affine("linear1", affine("norm2", f.standardized(x)))))


def recurrent(formula, x, w, layers, ways):
    for layer in range(layers):
        outputs = []
        for way, step in [("", 1), ("_reverse", -1)][:ways]:
            kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            w_ih, w_hh, b_ih, b_hh = (w[f"{kind}_l{layer}{way}"] for kind in kinds)
            outputs.append(formula(x[::step], w_ih, w_hh, b_ih=b_ih, b_hh=b_hh)[0][::step])
        x = np.concatenate(outputs, -1)
    return x


IMAGE, TEXT = {"batch": 2, "c": 4, "y": 6, "x": 5}, {"batch": 2, "time": 5, "c": 16}
STEPS = {"time": 5, "batch": 2, "c": 16}
DECODER = {"kv_heads": 2, "causal": True, "rotary": True}

# The input's axes, the layer by position and by name, and its formula. tests/train/nn_test.cpp has
# the same rows.
LAYERS = {
    "linear": (
        TEXT,
        lambda: nn.Linear(16, 3),
        lambda: nn.Linear(c=16, to={"c": 3}),
        lambda x, w: x @ w["weight"].T + w["bias"],
    ),
    "conv": (
        IMAGE,
        lambda: nn.Conv2d(4, 6, (3, 2), 2, 1, groups=2),
        lambda: nn.Conv2d(
            c=4, to={"c": 6}, kernel_size={"y": 3, "x": 2}, stride=2, padding=1, groups=2
        ),
        lambda x, w: f.conv(x, w["weight"], w["bias"], 2, stride=2, padding=1),
    ),
    "conv_transpose": (
        IMAGE,
        lambda: nn.ConvTranspose2d(4, 3, 3, 2, 1),
        lambda: nn.ConvTranspose2d(
            c=4, to={"c": 3}, kernel_size={"y": 3, "x": 3}, stride=2, padding=1
        ),
        lambda x, w: f.conv_transpose(x, w["weight"], w["bias"], 2, 1),
    ),
    "max_pool": (
        IMAGE,
        lambda: nn.MaxPool(2),
        lambda: nn.MaxPool({"y": 2, "x": 2}),
        lambda x, w: f.windows(x, (2, 2), 2).max((4, 5)),
    ),
    "avg_pool": (
        IMAGE,
        lambda: nn.AvgPool(3, 1, 1),
        lambda: nn.AvgPool({"y": 3, "x": 3}, stride=1, padding=1),
        lambda x, w: f.windows(x, (3, 3), 1, 1).mean((4, 5)),
    ),
    "batch_norm": (
        IMAGE,
        lambda: nn.BatchNorm(4),
        lambda: nn.BatchNorm(c=4),
        lambda x, w: (
            f.standardized(x, (0, 2, 3)) * f.per_channel(w["weight"], x)
            + f.per_channel(w["bias"], x)
        ),
    ),
    "layer_norm": (
        TEXT,
        lambda: nn.LayerNorm((5, 16)),
        lambda: nn.LayerNorm(time=5, c=16),
        lambda x, w: f.standardized(x, (1, 2)) * w["weight"] + w["bias"],
    ),
    "rms_norm": (
        TEXT,
        lambda: nn.RMSNorm(16),
        lambda: nn.RMSNorm(c=16),
        lambda x, w: f.rms_norm(x) * w["weight"],
    ),
    "lstm": (
        STEPS,
        lambda: nn.LSTM(16, 3, 2, bidirectional=True),
        lambda: nn.LSTM(c=16, to={"c": 3}, num_layers=2, bidirectional=True),
        lambda x, w: recurrent(f.lstm, x, w, 2, 2),
    ),
    "gru": (
        STEPS,
        lambda: nn.GRU(16, 3),
        lambda: nn.GRU(c=16, to={"c": 3}),
        lambda x, w: recurrent(f.gru, x, w, 1, 1),
    ),
    "attention": (
        TEXT,
        lambda: nn.Attention(16, 4),
        lambda: nn.Attention(c=16, heads=4),
        attention,
    ),
    "block": (
        TEXT,
        lambda: nn.TransformerBlock(16, 4, **DECODER),
        lambda: nn.TransformerBlock(c=16, heads=4, **DECODER),
        block,
    ),
}


def output(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("row", LAYERS)
def test_a_layer_follows_its_formula_by_position_and_by_name(row, device):
    sizes, *makers, formula = LAYERS[row]
    by_position, by_name = (make() for make in makers)
    # Initial ones and zeros would hide a weight that is not used.
    state = by_position.state_dict().items()
    weights = {path: normal(*w.shape, seed=i) / 3 for i, (path, w) in enumerate(state)}
    by_position.load_state_dict(weights)
    by_name.load_state_dict(weights)
    x = normal(*sizes.values())
    turned = spool.tensor(x, list(sizes)).T
    results = [by_position(x), spool.jit(lambda layer, x: layer(x))(by_position, x)]
    results += [output(run(turned)).transpose(*sizes) for run in (by_name, spool.jit(by_name))]
    assert_close([np.asarray(output(y)) for y in results], [formula(x, weights)] * 4, 2e-5)


@pytest.mark.parametrize("row", LAYERS)
def test_a_seed_gives_the_numbers_that_it_gives_in_cpp(row):
    table = (ROOT / "tests/train/nn_test.cpp").read_text()
    [expected] = re.findall(rf'{{"{row}", (-?[\d.]+),', table)
    sizes, make, _, _ = LAYERS[row]
    nn.manual_seed(2)
    y = output(make()(nn.uniform(sizes.values(), 2)))
    assert float((y * nn.normal(y.shape)).sum()) == pytest.approx(float(expected), abs=2e-3)


class Classifier(nn.Module):
    def __init__(self):
        self.hidden = nn.Linear(pixel=20, to={"feature": 32})
        self.norms = [nn.BatchNorm(feature=32)]
        self.drop = nn.Dropout(0.1)
        self.out = nn.Linear(feature=32, to={"label": 3})

    def forward(self, x):
        return self.out(self.drop(spool.relu(self.norms[0](self.hidden(x)))))


def pixels(count=64):
    x, labels = examples(count, 20)
    return spool.tensor(x, ("batch", "pixel")), spool.tensor(labels, ("batch",))


def test_a_module_lists_and_prints_its_weights():
    model = Classifier()
    trained = [
        f"{owner}.{kind}" for owner in ("hidden", "norms.0", "out") for kind in ("weight", "bias")
    ]
    assert [path for path, _ in model.named_parameters()] == trained
    assert set(model.state_dict()) == {*trained, "norms.0.running_mean", "norms.0.running_var"}
    assert sum(weight.size for weight in model.parameters()) == 21 * 32 + 64 + 33 * 3
    assert "\n  out=Linear(weight=f32[label=3, feature=32], bias=f32[label=3])\n" in repr(model)
    assert [module.training for module in model.eval().modules()] == [False] * 5
    x, _ = pixels()
    assert (pickle.loads(pickle.dumps(model))(x) == model(x)).all()
    layers = nn.Sequential(nn.Linear(3, 4), spool.relu, nn.Linear(4, 2, bias=False))
    assert list(layers.state_dict()) == ["0.weight", "0.bias", "2.weight"]
    assert (len(layers), layers[1], layers(normal(5, 3)).shape) == (3, spool.relu, (5, 2))


@pytest.mark.parametrize("row", ["linear", "layer_norm", "rms_norm", "attention", "block", "lstm"])
def test_a_named_layer_reads_the_last_axes_of_a_plain_array(row):
    sizes, _, make, _ = LAYERS[row]
    names = [name for name in sizes if row != "lstm" or name != "batch"]
    layer, x = make(), normal(*(sizes[name] for name in names))
    expected = output(layer(spool.tensor(x, names))).transpose(*names).numpy()
    for given in (x, spool.tensor(x, [names[0], *[None] * (x.ndim - 1)])):
        results = [output(run(given)) for run in (layer, spool.jit(layer))]
        assert_close([y.numpy() for y in results], [expected] * 2, 2e-5)


def test_a_named_model_trains_on_plain_arrays():
    model, (x, labels) = Classifier(), pixels()
    model.drop.eval()
    assert model(x.numpy()).axes == (None, "label")
    slopes = spool.grad(lambda model, x, labels: spool.cross_entropy(model(x), labels))
    expected = slopes(model, x, labels).hidden.weight
    for run in (slopes, spool.jit(slopes)):
        found = run(model, x.numpy(), labels.numpy()).hidden.weight
        assert found.axes == expected.axes
        assert_close([found.numpy()], [expected.numpy()], 2e-5)
    trainer = spool.Trainer(model, optimizer=spool.SGD(lr=0.1))
    first, second = (trainer.step({"x": x.numpy()}, target=labels.numpy()) for _ in range(2))
    assert second < first

    embed, head = nn.Embedding(token=9, to={"c": 16}), nn.Linear(c=16, to={"token": 9})
    text = nn.Sequential(embed, LAYERS["block"][2](), nn.RMSNorm(c=16), head)
    ids = np.arange(10).reshape(2, 5) % 9
    both = ids, spool.tensor(ids, ("batch", "time"))
    plain, named = (float(spool.cross_entropy(text(each), each)) for each in both)
    assert plain == pytest.approx(named)


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (nn.BatchNorm(3, affine=False), lambda x: f.standardized(x, (0, 2))),
        (nn.LayerNorm((3, 4), elementwise_affine=False), lambda x: f.standardized(x, (1, 2))),
        (nn.RMSNorm(c=4, elementwise_affine=False), f.rms_norm),
        (nn.Sequential(nn.GELU(), nn.Flatten()), lambda x: f.gelu(x).reshape(2, 12)),
        (nn.ReLU(), lambda x: np.maximum(x, 0)),
    ],
)
def test_layers_without_weights(layer, formula):
    x = normal(2, 3, 4) / 1000
    assert not layer.parameters()
    assert_close([run(x).numpy() for run in (layer, spool.jit(layer))], [formula(x)] * 2, 2e-5)


def test_padding_by_a_word():
    x = normal(2, 3, 6, 5)
    for word, pads in [("same", [(2, 3), (1, 1)]), ("valid", [(0, 0)] * 2)]:
        layer = nn.Conv2d(3, 4, (6, 3), padding=word)
        padded = np.pad(x, [(0, 0), (0, 0), *pads])
        expected = f.conv(padded, layer.weight.numpy(), layer.bias.numpy())
        assert_close([layer(x).numpy()], [expected], 2e-5)
    assert nn.Conv2d(3, 4, (2, 3), padding="same", dilation=3)(x).shape == (2, 4, 6, 5)


def test_embedding_and_initial_distributions():
    table = nn.Embedding(token=300, to={"embed": 50})
    ids = spool.tensor([[7, 0], [299, 7]], ("time", "batch"))
    assert table(ids).axes == ("time", "batch", "embed")
    np.testing.assert_array_equal(table(ids), table.weight.numpy()[ids.numpy()])
    assert (float(table.weight.mean()), float(table.weight.std())) == pytest.approx(
        (0, 1), abs=0.03
    )
    weight = nn.Linear(400, 50).weight.numpy()
    assert (weight.min(), weight.max(), weight.std()) == pytest.approx(
        (-0.05, 0.05, 0.0289), rel=0.02
    )


def test_a_state_dict_is_a_copy_and_loads_whole_or_not_at_all():
    layer = nn.Linear(a=3, to={"b": 3})
    before = layer.state_dict()
    for state, message in [
        ({"weight": normal(3, 3)}, "'bias' is missing"),
        (before | {"other": 1}, "there is no weight 'other'"),
        ({"weight": normal(3, 3), "bias": normal(4)}, "'bias' is f32[b=3], not f32[4]"),
    ]:
        with pytest.raises(spool.Error, match=re.escape(message)):
            layer.load_state_dict(state)
        assert (layer.weight == before["weight"]).all()
    layer.load_state_dict({"weight": (before["weight"] * 2).T}, strict=False)
    np.testing.assert_array_equal(layer.weight, before["weight"] * 2)


def test_running_statistics_at_once_and_under_transformations():
    x = normal(8, 3) + 5
    expected = [0.1 * x.mean(0), 0.9 + 0.1 * x.var(0, ddof=1)]

    def statistics(norm):
        return [norm.running_mean.numpy(), norm.running_var.numpy()]

    norm = nn.BatchNorm(3)
    spool.jit(lambda x: norm(x))(x)
    slopes = spool.grad(lambda norm: (norm(x) * x).sum())(norm)
    _, copy = spool.jit(lambda norm, x: (norm(x), norm))(norm, x)
    assert not norm.running_mean.any()
    assert slopes.weight.all()
    assert not slopes.running_var.any()
    assert_close(statistics(copy), expected)
    norm(x)
    y = norm.eval()(x)
    assert_close(statistics(norm), expected)
    assert_close([y.numpy()], [(x - expected[0]) / np.sqrt(expected[1] + 1e-5)])


def test_a_trainer_keeps_the_statistics_and_predicts_without_dropout():
    model = Classifier()
    x, labels = pixels()
    trainer = spool.Trainer(
        model, optimizer=spool.AdamW(lr=0.02), inputs={"x": "f32[batch, pixel=20]"}
    )
    losses = [trainer.step({"x": x.T}, target=labels) for _ in range(60)]
    assert losses[-1] < losses[0] / 5
    [first], [second] = (trainer.predict({"x": x[:n]}) for n in (64, 3))
    assert_close([second], [first[:3]])
    assert (first.argmax(1) == labels.numpy()).mean() > 0.95
    model.load_state_dict(trainer.parameters(), strict=False)
    assert float(spool.cross_entropy(model(x), labels)) < losses[0] / 3


@pytest.mark.parametrize(
    ("pattern", "meant"), [("w[0]", {"w[0]"}), ("w[01]", {"w0", "w1"}), ("*]", {"w[0]"})]
)
def test_a_pattern_means_the_same_before_the_first_batch_and_after(pattern, meant):
    class Scales(nn.Module):
        def __init__(self):
            super().__init__()
            for name in ("w0", "w1", "w[0]"):
                setattr(self, name, spool.ones({"unit": 3}))

        def forward(self, x):
            return x * self.w0 * self.w1 * getattr(self, "w[0]")

    trainer = spool.Trainer(Scales(), loss="mse", trainable=pattern)
    assert set(trainer.parameters()) == meant
    trainer.step(spool.ones({"batch": 2, "unit": 3}), spool.zeros({"batch": 2, "unit": 3}))
    assert set(trainer.parameters()) == meant


def test_the_seed_of_a_trainer_decides_what_is_dropped():
    model = Classifier()
    losses = [spool.Trainer(model, seed=seed).step(*pixels()) for seed in (0, 1, 0)]
    assert losses[0] == losses[2] != losses[1]


@pytest.mark.parametrize("names", [None, ("batch", "time", "c")])
def test_decoding_through_a_paged_cache_equals_the_full_pass(names, device):
    layer = LAYERS["block"][2 if names else 1]()
    x = spool.tensor(normal(2, 7, 16), names)

    def decode(layer, x):
        cache = layer.self_attn.new_cache(spool.tensor([[5, 0, 3], [2, 4, 1]]), 6, 3)
        prefix, cache = layer.decode(x[:, :4], cache, 0)

        def step(state):
            start, done, cache = state
            y, cache = layer.decode(x.slice(1, start, start + 1), cache, start)
            return start + 1, spool.concatenate([done, y], 1), cache

        return spool.while_loop(lambda s: s[0] < 7, step, (spool.tensor(4), prefix, cache))[1]

    assert_close([spool.jit(decode)(layer, x).numpy()], [layer(x).numpy()], 2e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(pixel=3), "Linear: give what it makes, by size or by name"),
        (lambda: nn.Linear(3, -1), "as sizes that are not negative, not -1"),
        (lambda: nn.Linear(a=3, to={"b": 2})(spool.zeros({"c": 3})), "name axes with `with_axes`"),
        (lambda: nn.Linear(a=3, to={"b": 2})(normal(3, 2)), "no axis 'a', nor one of size 3"),
        (lambda: nn.BatchNorm(c=3)(normal(3, 3, 3)), "name axes with `with_axes`"),
        (lambda: nn.GRU(c=3, to={"c": 3})(normal(3, 3, 3)), "no axis 'time'; its axes have no"),
        (lambda: nn.Attention(c=4)(spool.zeros({"step": 2, "c": 4})), "no axis 'time'; name axes"),
        (lambda: nn.Linear(3, 2)(np.ones(3)), "linear: the input holds f64, not the f32 of"),
        (lambda: nn.Conv1d(1, 1, 1)(np.ones((1, 1), np.uint8)), "the input holds u8, not the f32"),
        (lambda: nn.LayerNorm(3)(np.ones(3)), "layer_norm: the input holds f64"),
        (lambda: nn.RMSNorm(3)(np.ones(3)), "rms_norm: the input holds f64"),
        (lambda: nn.BatchNorm(3)(np.ones((2, 3))), "batch_norm: the input holds f64"),
        (lambda: nn.LSTM(3, 2)(np.ones((2, 3))), "lstm: the input holds f64"),
        (lambda: nn.LSTM(3, 4, dropout=0.1), "LSTM: unknown argument 'dropout'"),
        (lambda: nn.Embedding(3, 2, padding_idx=0), "unknown argument 'padding_idx'"),
        (lambda: nn.Embedding(a=3, to={"b": 2}, padding_idx=0), "'padding_idx') an unknown arg"),
        (lambda: nn.Linear(a=3, to={"b": 2}, bais=False), "unknown argument 'bais'"),
        (lambda: nn.Conv2d(3, 4, 3, padding_mode="zeros"), "unknown argument 'padding_mode'"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), "padding 'same' needs a stride of 1"),
        (lambda: nn.Conv2d(3, 4, 3, padding="full"), "'same' or 'valid', not 'full'"),
        (lambda: nn.MaxPool2d(2, padding="same"), "a number for each spatial axis, not 'same'"),
        (lambda: nn.Conv2d(4, 6, 3, groups=4), "4 and 6 channels must divide into 4 groups"),
        (lambda: nn.BatchNorm(a=2, b=3), "takes one axis, not 2"),
        (lambda: nn.Attention(10, 4), "10 features do not divide into 4 heads"),
        (lambda: nn.GRU(2, 3)(normal(4, 1, 2), normal(2, 1, 3)), "must have 1 layers"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(spool.Error, match=re.escape(message)):
        make()


def test_a_pooling_takes_no_axes_as_keywords():
    with pytest.raises(TypeError, match="unexpected keyword argument 'kernel'"):
        nn.MaxPool2d(kernel=2)
