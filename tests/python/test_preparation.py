"""What arrays, tables and images share: parts, standardising and labels. NumPy is the oracle."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import spool
from data_files import assert_refused, classifier, random_bytes, read, trainer
from support import cli, model, normal

pytestmark = pytest.mark.usefixtures("folder")
ROWS, PHOTOS = "float[batch, 3] x", "float[batch, 3, 8, 8] x"
X, Y = normal(12, 3), np.arange(12) % 4
PIXELS = random_bytes(12, 8, 8, 3) // np.uint8([1, 2, 4])


def save_table(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), "%.17g", ",", header=header, comments="")


def save_photos(path, pixels, labels):
    for i, (each, label) in enumerate(zip(pixels, labels, strict=True)):
        Path(path, str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(Path(path, str(label), f"{i:02}.png"))


def saved(path, labels):
    """The port that the data fits, and its inputs as that takes them."""
    if path == "a.csv":
        save_table(path, "a,b,c,y", X, labels)
    elif path == "a.npz":
        np.savez(path, x=X, y=labels)
    else:
        save_photos(path, PIXELS, labels)
        return PHOTOS, np.float32(PIXELS.transpose(0, 3, 1, 2)) / 255
    return ROWS, X


each_kind = pytest.mark.parametrize("path", ["a.csv", "a.npz", "photos"])


def assert_validates_on(expected, path, port, **options):
    tuned = spool.Trainer(classifier(port))
    history = tuned.fit(path, validation=path, progress=False, **options)
    assert history[-1].validation.loss == pytest.approx(tuned.evaluate(expected).loss, rel=1e-5)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("X_train y_train X_test y_test", {}),
        ("X_train y_train X_test y_test", {"target": "y_train"}),
        ("train-images train-labels t10k-images t10k-labels", {}),
        ("x_train y_train x_val y_val x_test y_test", {}),
        ("x y x_valid y_valid", {}),
    ],
)
def test_validation_takes_its_own_part_of_the_arrays(names, options):
    arrays = X[:7], Y[:7], X[7:], Y[7:], X[:2], Y[:2]
    np.savez("a.npz", **dict(zip(names.split(), arrays, strict=False)))
    assert_array_equal(read("a.npz", ROWS, **options)[0], X[:7])
    assert_validates_on((X[7:], Y[7:]), "a.npz", ROWS, **options)


@pytest.mark.parametrize("parts", ["train val test", "Training Testing", "train test notes"])
def test_validation_takes_its_own_subfolder(parts):
    for part, chosen in zip(parts.split(), [slice(7), slice(7, 12), slice(2)], strict=False):
        save_photos(f"data/{part}", PIXELS[chosen], Y[chosen])
    assert len(trainer(PHOTOS).open("data")) == 7
    assert_validates_on(f"data/{parts.split()[1]}", "data", PHOTOS)


def test_a_train_may_be_a_class():
    save_photos("data", PIXELS, ["car", "train"] * 6)
    assert trainer(PHOTOS).open("data").classes == ["car", "train"]
    save_photos("trains", PIXELS, ["train"] * 12)
    assert_array_equal(read("trains", PHOTOS, classes=["car", "train"])[1], 1)


@each_kind
def test_standardizes_and_keeps_the_scale(path):
    port, x = saved(path, np.sort(Y))
    axes = (0, *range(2, x.ndim))
    mean, std = np.float64(x).mean(axes, keepdims=True), np.float64(x).std(axes, keepdims=True)
    tuned = spool.Trainer(classifier(port))
    tuned.fit(path, progress=False)
    tuned.fit(path, standardize=True, checkpoint="a.tape", progress=False)
    data = spool.Trainer.load("a.tape").open(path)
    assert_allclose([data.mean, data.std], [mean.ravel(), std.ravel()], rtol=1e-6)
    assert_allclose(data.take(range(12))[0]["x"], (x - mean) / std, atol=1e-5)


@pytest.mark.parametrize("path", ["a.csv", "a.npz"])
def test_standardizes_before_rounding_and_spares_a_constant(path):
    x = np.column_stack([1.7e9 + np.arange(12), np.full(12, 0.1), X[:, 0]])
    save_table("a.csv", "c,y,b,a", x[:, 2], Y, x[:, 1], x[:, 0])
    np.savez("a.npz", x=x, y=Y)
    options = {"columns": "a,b,c"} if path == "a.csv" else {}
    expected = (x - x.mean(0)) / [x[:, 0].std(), 1, x[:, 2].std()]
    assert_allclose(read(path, ROWS, standardize=True, **options)[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("port", "x", "axes"),
    [
        ("float[batch, t, 3] x", normal(12, 5, 3), (0, 1)),
        ("float[batch, 5, t] x", normal(12, 5, 3), (0, 2)),
        ("float[t, batch, 3] x", normal(12, 12, 3), (0, 1)),
        ("float[batch, 2, 4, 4] x", normal(12, 2, 4, 4), (0, 2, 3)),
        ("float[batch, 4, 4, 3] x", normal(12, 4, 4, 3), (0, 1, 2)),
        (ROWS, random_bytes(12, 3), (0,)),
    ],
)
def test_the_features_of_an_array(port, x, axes):
    np.savez("a.npz", x=x, y=Y)
    expected = (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)
    data = trainer(port).open("a.npz", standardize=True)
    for each in (data, trainer(port).open("a.npz", mean=data.mean, std=data.std)):
        assert_allclose(each.take(range(12))[0]["x"], expected, atol=1e-5)


def test_standardizing_leaves_integer_inputs_alone():
    save_table("a.csv", "id,x1,x2,x3,y", Y, X, Y)
    np.savez("a.npz", x=X, id=Y[:, None], y=Y)
    for path in ("a.csv", "a.npz"):
        x, ids, _ = read(path, f"{ROWS}, int64[batch, 1] id", standardize=True)
        assert_allclose(x, (X - X.mean(0)) / X.std(0), atol=1e-5)
        assert_array_equal(ids[:, 0], Y)


def focal(logits, labels):
    chance = spool.take_along_axis(spool.softmax(logits), labels[:, None])
    return -spool.mean((1 - chance) ** 2 * spool.log(chance))


@each_kind
def test_a_function_gets_labels_as_integers(path):
    port, x = saved(path, np.sort(Y))
    ours, theirs = (spool.Trainer(classifier(port), loss=focal) for _ in range(2))
    ours.fit(path, progress=False)
    theirs.fit((x, np.sort(Y)), progress=False)
    assert_allclose(ours.parameters()["w"], theirs.parameters()["w"], rtol=1e-6)


@each_kind
def test_labels_from_1_can_be_named_as_classes(path):
    port, _ = saved(path, np.sort(Y) + 1)
    with pytest.raises(spool.Error, match="classes, 1 to 4, with classes= or --class"):
        spool.Trainer(classifier(port)).fit(path, progress=False)
    assert_array_equal(read(path, port, classes=list("1234"))[1], np.sort(Y))


@pytest.mark.parametrize("target", [np.eye(4)[Y], np.eye(4, dtype=int)[Y], np.full((12, 4), 0.25)])
def test_probabilities_are_refused_with_advice_and_that_works(target):
    np.savez("a.npz", x=X, y=target)
    save_table("a.csv", "a,b,c,p,q,r,s", X, target)
    for path, options in {"a.npz": {}, "a.csv": {"target": "p,q,r,s"}}.items():
        with pytest.raises(spool.Error, match=r"CrossEntropy\(probabilities=True\)"):
            spool.Trainer(classifier(ROWS)).fit(path, progress=False, **options)
        soft = spool.Trainer(classifier(ROWS), loss=spool.CrossEntropy(probabilities=True))
        expected = soft.evaluate((X, np.float32(target))).loss
        assert soft.evaluate(path, **options).loss == pytest.approx(expected)


def test_a_name_with_a_comma_is_a_list_unless_a_column_has_it():
    save_table("a.csv", '"a,b",a,b,c,y', Y, X, Y)
    assert_array_equal(read("a.csv", ROWS, columns=["a,b", "c, a"])[0], np.c_[Y, X[:, [2, 0]]])
    assert_refused(["no column 'd'"], "a.csv", ROWS, columns="a,b,d")


def test_a_feature_of_text_is_refused_with_advice():
    Path("a.csv").write_text("sex,b,c,y\nmale,1,2,0\nfemale,3,4,1\n")
    assert_refused(["'male' is not a number", "columns= or --column"], "a.csv", ROWS)


def test_a_folder_of_images_is_one_batch_in_the_order_of_the_paths():
    save_photos("photos", PIXELS, Y)
    onnx.save(model(f"m ({PHOTOS}) => (float[batch, 3, 8, 8] y) {{ y = Identity(x) }}"), "m.onnx")
    cli("run", "m.onnx", "--input", "x=photos", "-o", "y.npz")
    expected = PIXELS[np.argsort(Y, kind="stable")].transpose(0, 3, 1, 2) / 255
    assert_allclose(np.load("y.npz")["y"], expected, rtol=1e-6)
