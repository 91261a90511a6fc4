"""Windows, normalisation, resizing, sampling, detection and signals, beyond ONNX's own cases."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import spool
from support import assert_close, devices_for, model, normal, onnx_runtime, random_weights


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


class Case:
    """One node. An input is an array, the shape of a random one, or None if it is left out."""

    def __init__(self, op, *inputs, opset=22, outputs=1, **attributes):
        arrays = [
            normal(*each, seed=i) if isinstance(each, tuple) else each
            for i, each in enumerate(inputs)
        ]
        names = ["" if each is None else f"x{i}" for i, each in enumerate(arrays)]
        self.inputs = {name: np.asarray(a) for name, a in zip(names, arrays, strict=True) if name}
        self.node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
        self.opset = opset

    def model(self, fed, free=False):
        """Takes the inputs in `fed`, and has the rest as constants. Lists keep their lengths."""
        ports, constants = [], []
        for name, array in self.inputs.items():
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            sizes = [f"{name}_{axis}" for axis in range(array.ndim)]
            if name in fed:
                shape = sizes if free and array.ndim > 1 else array.shape
                ports.append(helper.make_tensor_value_info(name, element, shape))
            else:
                constants.append(numpy_helper.from_array(array, name))
        outputs = map(helper.make_empty_tensor_value_info, self.node.output)
        graph = helper.make_graph([self.node], "case", ports, list(outputs), constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def results(self):
        """With all but the first input constant, then with all of them fed; with free sizes too."""
        first = {"x0": self.inputs["x0"]}
        for fed, free in (first, False), (first, True), (self.inputs, True):
            proto = self.model(fed, free)
            for device in devices_for(proto, sampled=True) if fed is self.inputs else ["cpu"]:
                yield spool.Session(proto, device=device).run(None, fed)

    def check(self, expected, tolerance=1e-5):
        for actual in self.results():
            assert_close(actual, expected, tolerance)

    def __str__(self):
        settings = (f"{a.name}={helper.get_attribute_value(a)}" for a in self.node.attribute)
        shapes = (str(list(array.shape)) for array in self.inputs.values())
        return " ".join([f"{self.node.op_type}-{self.opset}", *shapes, *settings])


def resize(x=(2, 3, 5, 7), scales=None, sizes=None, roi=None, transform="half_pixel", **more):
    more["coordinate_transformation_mode"] = transform
    return Case("Resize", x, roi, scales, sizes, **{"opset": 19} | more)


IMAGE = (2, 4, 7, 6)
TIES = np.round(normal(*IMAGE))
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
REGIONS = floats([0, 0, 5, 6], [1.3, 2.2, 1.9, 2.4], [-3, -2, 9.5, 4], [4, 4, 2, 1], [20, 1, 30, 3])
CORNERS = np.abs(normal(2, 40, 4))

LIKE_ONNX_RUNTIME = [
    Case("Conv", (2, 4, 19), (6, 2, 3), (6,), group=2, dilations=[3], pads=[4, 1]),
    Case("Conv", (1, 2, 5, 6, 7), (3, 2, 2, 3, 2), strides=[2, 1, 3], auto_pad="SAME_LOWER"),
    Case("Conv", (2, 24, 5, 4), (32, 3, 3, 2), (32,), group=8),
    Case("Conv", (1, 8, 9), (16, 1, 3), group=8),
    Case("ConvTranspose", (2, 5, 9), (5, 3, 16), (3,), strides=[8], pads=[4, 4]),
    Case("ConvTranspose", (2, 5, 9), (5, 3, 2), strides=[5], pads=[7, 6], output_padding=[3]),
    Case("ConvTranspose", (2, 6, 9), (6, 1, 3), (6,), group=6, strides=[2], output_padding=[1]),
    Case("ConvTranspose", IMAGE, (4, 3, 3, 2), (6,), group=2, strides=[2, 3], dilations=[2, 2]),
    Case("ConvTranspose", IMAGE, (4, 3, 3, 3), dilations=[2, 1], pads=[5, 0, 1, 3]),
    Case("ConvTranspose", IMAGE, (4, 3, 3, 4), strides=[2, 3], auto_pad="SAME_UPPER"),
    Case("ConvTranspose", IMAGE, (4, 3, 3, 1), strides=[2, 3], auto_pad="SAME_LOWER"),
    Case("ConvTranspose", IMAGE, (4, 3, 3, 3), strides=[2, 2], output_shape=[12, 12]),
    Case("ConvTranspose", (1, 2, 3, 4, 2), (2, 3, 3, 2, 4), (3,), strides=[2, 3, 2], pads=[1] * 6),
    Case("Col2Im", (2, 18, 12), ints(6, 5), ints(2, 3), strides=[2, 1], pads=[1, 0, 1, 0]),
    *(
        Case(
            "MaxPool", x, outputs=2, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 1, 0], **more
        )
        for x in (TIES, TIES.astype(np.int8))
        for more in ({"ceil_mode": 1}, {"storage_order": 1, "dilations": [2, 1]})
    ),
    Case("MaxPool", (2, 2, 4, 5, 3), outputs=2, kernel_shape=[2, 2, 2], storage_order=1),
    Case(
        "MaxUnpool", (1, 2, 2), ints([[1, 3], [5, 8]]), ints(1, 2, 5), kernel_shape=[2], strides=[2]
    ),
    Case("LpPool", IMAGE, kernel_shape=[3, 2], strides=[3, 2], ceil_mode=1, p=3),
    Case("GlobalLpPool", IMAGE, opset=17, p=1),
    Case("BatchNormalization", IMAGE, *[np.abs(normal(4, 7, 6))] * 4, opset=7, spatial=0),
    Case("LayerNormalization", IMAGE, (2, 1, 1, 6), (4, 1, 1), outputs=3, axis=2),
    Case("LayerNormalization", IMAGE, (7, 1), axis=1),
    Case("RMSNormalization", IMAGE, (6,), opset=23, axis=-2),
    Case("InstanceNormalization", (2, 3, 50), (3,), (3,), epsilon=0.1),
    Case("GroupNormalization", IMAGE, (4,), (4,), num_groups=2),
    Case("LpNormalization", IMAGE, axis=1, p=1),
    Case("MeanVarianceNormalization", IMAGE, axes=[1, 3]),
    Case("LRN", IMAGE, size=3, alpha=0.5, beta=0.6, bias=2.0),
    *(
        resize(mode=mode, transform=transform, **target)
        for mode in ("nearest", "linear", "cubic")
        for transform in TRANSFORMS
        for target in ({"scales": floats(1, 1, 1.7, 0.5)}, {"sizes": ints(2, 3, 1, 16)})
    ),
    resize((1, 1, 10, 5), floats(1, 1, 0.7, 0.6), transform="asymmetric", nearest_mode="floor"),
    resize((1, 5, 7, 3), floats(1, 2, 2, 1), mode="linear"),
    resize(TIES.astype(np.int32), floats(1, 2, 3, 1), nearest_mode="ceil"),
    resize(sizes=ints(9, 9), axes=[3, 2], keep_aspect_ratio_policy="not_larger", mode="linear"),
    resize((1, 2, 20, 31), sizes=ints(1, 2, 3, 40), mode="cubic", antialias=1, exclude_outside=1),
    resize(IMAGE, floats(1, 1, 2, 3), roi=floats(), transform="tf_half_pixel_for_nn", opset=11),
    resize(
        sizes=ints(2, 3, 1, 9),
        roi=floats(0, 0, 0.2, -0.3, 1, 1, 0.9, 1.2),
        transform="tf_crop_and_resize",
        mode="linear",
        extrapolation_value=3.0,
    ),
    Case("Resize", IMAGE, floats(1, 1, 0.6, 1.5), opset=10),
    Case("Upsample", IMAGE, floats(1, 1, 2, 1.5), opset=9, mode="linear"),
    Case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 3.0]),
    *(Case("DepthToSpace", (2, 18, 2, 4), blocksize=3, mode=mode) for mode in ("DCR", "CRD")),
    Case("SpaceToDepth", (2, 3, 4, 6), blocksize=2),
    Case("CenterCropPad", IMAGE, ints(9, 2), axes=[-1, 2]),
    *(
        Case(
            "GridSample",
            x,
            normal(*grid) * 1.5,
            mode=mode,
            padding_mode=padding,
            align_corners=align,
        )
        for (x, grid, mode), padding, align in itertools.product(
            [
                (IMAGE, (2, 5, 3, 2), "nearest"),
                (IMAGE, (2, 5, 3, 2), "cubic"),
                ((2, 3, 4, 2, 5), (2, 3, 2, 4, 3), "linear"),
            ],
            ["zeros", "border", "reflection"],
            [0, 1],
        )
    ),
    Case("AffineGrid", (2, 2, 3), ints(2, 3, 4, 5), opset=20, align_corners=1),
    Case("AffineGrid", (2, 3, 4), ints(2, 1, 3, 1, 5), opset=20),
    *(
        Case(
            "RoiAlign", IMAGE, REGIONS, ints(1, 0, 1, 0, 0), output_height=2, output_width=3, **more
        )
        for more in (
            {"opset": 16},
            {"opset": 16, "mode": "max", "spatial_scale": 0.7},
            {"opset": 16, "sampling_ratio": 2},
            {"opset": 10},
        )
    ),
    Case("MaxRoiPool", IMAGE, np.c_[floats(1, 0, 1, 0, 0), REGIONS], opset=17, pooled_shape=[2, 3]),
    Case("NonMaxSuppression", CORNERS, (2, 3, 40), ints(7), floats(0.2), floats(0.5)),
    Case(
        "NonMaxSuppression", CORNERS, (2, 3, 40), ints(2**63 - 1), floats(0.4), center_point_box=1
    ),
    Case("STFT", (2, 900, 1), np.int64(160), (400,), opset=17),
    Case("STFT", (2, 50, 1), np.int64(7), None, np.int64(9), opset=17, onesided=0),
    Case("HannWindow", np.int64(33), periodic=0),
    Case("MelWeightMatrix", *ints(20, 400, 16000), *floats(30, 7600)),
]

LIKE_THE_REFERENCE = [
    resize(
        (1, 1, 11, 10),
        floats(1, 1, 1.5, 1.5),
        transform="half_pixel_symmetric",
        nearest_mode="floor",
    ),
    Case("LRN", (4, 4, 2, 3), size=4, alpha=0.5),
    Case(
        "DeformConv",
        IMAGE,
        (6, 2, 2, 3),
        (2, 24, 4, 4),
        (6,),
        (2, 12, 4, 4),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 1, 0],
    ),
    resize((1, 1, 20, 11), floats(1, 1, 0.3, 0.5), mode="linear", antialias=1),
    resize(np.arange(0, 256, 51, np.uint8).reshape(2, 3), floats(2, 2), mode="cubic"),
]


@pytest.mark.parametrize("case", LIKE_ONNX_RUNTIME, ids=str)
def test_agrees_with_onnx_runtime(case):
    case.check(onnx_runtime(case.model(case.inputs)).run(None, case.inputs), 1e-4)


@pytest.mark.parametrize("case", LIKE_THE_REFERENCE, ids=str)
def test_agrees_with_the_reference(case):
    case.check(ReferenceEvaluator(case.model(case.inputs)).run(None, case.inputs))


# One product; two steps; a prime, by convolution; a large prime as a factor.
@pytest.mark.parametrize("length", [1, 12, 400, 131, 2 * 131])
@pytest.mark.parametrize(("inverse", "onesided"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_dft(length, inverse, onesided):
    transform = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    x = normal(2, 150, 3, 1 if transform is np.fft.rfft else 2)
    y = transform(x[..., 0] if transform is np.fft.rfft else x @ [1, 1j], length, axis=1)
    expected = np.stack([y] if transform is np.fft.irfft else [y.real, y.imag], -1)
    case = Case("DFT", x, np.int64(length), np.int64(1), inverse=inverse, onesided=onesided)
    case.check([expected.astype(np.float32)])


@pytest.mark.parametrize(("length", "free"), [(2**18, False), (100_003, False), (100_003, True)])
def test_a_long_dft_needs_no_square_matrix(length, free):
    case = Case("DFT", (1, length, 1))
    y = np.fft.fft(case.inputs["x0"][..., 0])
    actual = spool.Session(case.model(case.inputs, free)).run(None, case.inputs)
    assert_close(actual, [np.stack([y.real, y.imag], -1).astype(np.float32)], 1e-5)


def test_group_normalization_had_a_scale_for_each_group():
    x, scale, bias = normal(*IMAGE), floats(2, 3), floats(-1, 5)
    newer = Case("GroupNormalization", x, scale.repeat(2), bias.repeat(2), num_groups=2)
    expected = onnx_runtime(newer.model(newer.inputs)).run(None, newer.inputs)
    Case("GroupNormalization", x, scale, bias, opset=18, num_groups=2).check(expected)


TYPED = [
    Case("ConvTranspose", IMAGE, (4, 3, 3, 3), (3,), strides=[2, 2]),
    Case("LpPool", IMAGE, kernel_shape=[2, 2]),
    Case("GroupNormalization", IMAGE, (4,), (4,), num_groups=2),
    Case("LRN", IMAGE, size=3),
    resize(sizes=ints(2, 3, 9, 4), mode="cubic"),
    Case("GridSample", IMAGE, np.round(normal(2, 3, 3, 2) * 8) / 16),
    Case("DeformConv", IMAGE, (3, 4, 2, 2), (2, 8, 6, 5), (3,)),
    Case("RoiAlign", IMAGE, REGIONS.round(), ints(1, 0, 1, 0, 0)),
    Case("DFT", (2, 9, 2)),
]


def run_changed(case, change):
    inputs = {name: change(name, array) for name, array in case.inputs.items()}
    changed = Case(case.node.op_type)
    vars(changed).update(vars(case), inputs=inputs)
    return spool.Session(changed.model(inputs, free=True)).run(None, inputs)[0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("case", TYPED, ids=str)
def test_other_floats(case, dtype):
    actual = run_changed(case, lambda _, a: a.astype(dtype) if a.dtype == np.float32 else a)
    assert actual.dtype == dtype
    tolerance = max(4 * float(ml_dtypes.finfo(dtype).eps), 1e-5)
    assert_close([actual.astype(np.float32)], [run_changed(case, lambda _, a: a)], tolerance)


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        (Case("ConvTranspose", (0, 4, 5), (4, 3, 4), strides=[2]), (0, 3, 12)),
        (Case("MaxPool", (0, 2, 5), outputs=2, kernel_shape=[2]), (0, 2, 4)),
        (Case("GroupNormalization", (0, 4, 5), (4,), (4,), num_groups=2), (0, 4, 5)),
        (resize((0, 3, 4, 4), floats(1, 1, 2, 2), mode="linear"), (0, 3, 8, 8)),
        (resize(sizes=ints(2, 3, 0, 4), mode="linear", antialias=1), (2, 3, 0, 4)),
        (Case("GridSample", IMAGE, (2, 0, 3, 2)), (2, 4, 0, 3)),
        (Case("RoiAlign", IMAGE, (0, 4), ints()), (0, 4, 1, 1)),
        (Case("NonMaxSuppression", (1, 0, 4), (1, 2, 0), ints(5)), (0, 3)),
        (Case("NonMaxSuppression", CORNERS, (2, 3, 40), ints(5), floats(0), floats(9)), (0, 3)),
        (Case("DFT", (0, 200, 1)), (0, 200, 2)),
    ],
    ids=str,
)
def test_empty(case, shape):
    assert {outputs[-1].shape for outputs in case.results()} == {shape}


@pytest.mark.parametrize(
    ("case", "why"),
    [
        (Case("Conv", IMAGE, (3, 4, 2, 2), (2,)), r"must be f32\[3\]"),
        (Case("ConvTranspose", IMAGE, (3, 4, 2, 2)), "must equal axis 0 of 'x1'"),
        (Case("ConvTranspose", IMAGE, (4, 4, 2, 2), group=0), "0 groups"),
        (Case("ConvTranspose", IMAGE, (4, 4, 2, 2), output_shape=[3]), "needs 2 sizes"),
        (Case("MaxPool", IMAGE, kernel_shape=[2]), "a kernel of 1 axes"),
        (Case("MaxUnpool", (1, 1, 1), ints([[9]]), kernel_shape=[2]), "9"),
        (Case("GroupNormalization", IMAGE, (4,), (4,), num_groups=3), "do not make 3 groups"),
        (Case("LRN", IMAGE, size=0), "must be positive"),
        (resize(), "either scales or sizes"),
        (resize(scales=floats(1, 2)), "needs 4 scales"),
        (resize(scales=floats(1, 1, -2, 1)), "above 0"),
        (resize(scales=floats(2, 2), axes=[2, -2]), "listed twice"),
        (resize(scales=floats(1, 1, 2, 2), mode="area"), "area"),
        (Case("DepthToSpace", IMAGE, blocksize=3), "elements"),
        (Case("GridSample", IMAGE, (2, 3, 3, 3)), r"must be f32\[2, 3, 3, 2\]"),
        (Case("RoiAlign", IMAGE, REGIONS, ints(0, 0, 7, 0, 0)), "7"),
        (Case("DFT", (2, 8, 3)), "size 1 or 2"),
        (Case("STFT", (1, 8, 1), np.int64(0), (4,)), "at least 1"),
    ],
    ids=str,
)
def test_refusal(case, why):
    with pytest.raises(spool.Error, match=why):
        next(case.results())


def test_a_decoder_has_gradients():
    text = """decoder (float[n, 4, 3, 3] x) => (float[n, 4, 2, 2] y) {
        up = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], group = 2>(x, k, bias)
        normal = GroupNormalization<num_groups = 2>(up, scale, shift)
        scales = Constant<value_floats = [1.0, 1.0, 1.5, 0.5]>()
        resized = Resize<mode = "cubic">(normal, , scales)
        y = GridSample(resized, grid)
    }"""
    weights = random_weights(k=(4, 2, 3, 2), bias=(4,), scale=(4,), shift=(4,), grid=(1, 2, 2, 2))
    inputs, target = {"x": normal(1, 4, 3, 3)}, normal(1, 4, 2, 2)

    def decoder(**changed):
        proto = model(text, **weights | changed)
        proto.opset_import[0].version = 21
        return proto

    def loss(**changed):
        return np.mean((onnx_runtime(decoder(**changed)).run(None, inputs)[0] - target) ** 2)

    gradients = spool.Trainer(decoder(), loss="mse").gradients(inputs, target=target)
    for name, weight in weights.items():
        step = normal(*weight.shape, seed=9) / 1000
        rise = (loss(**{name: weight + step}) - loss(**{name: weight - step})) / 2
        assert np.sum(gradients[name] * step) == pytest.approx(rise, rel=0.02), name
