"""How much longer products and convolutions take when every input is a subnormal number."""

from functools import partial

import numpy as np
from onnx import numpy_helper, parser

import spool
from bench.peers import ONNX_RUNTIME, onnx_runtime
from bench.suite import plain
from bench.timing import THREADS, race

Shape = tuple[int, ...]


def measure(operator: str, shape: Shape, weight_shape: Shape, rounds: int) -> list[str]:
    random = np.random.default_rng(0)
    model = parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 17]>
        layer (float{list(shape)} x) => (float[{", ".join("?" * len(shape))}] y) {{
          y = {operator}(x, w)
        }}"""
    )
    weight = random.standard_normal(weight_shape, np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    normal = random.standard_normal(shape, np.float32)
    sessions = spool.Session(model, threads=THREADS), onnx_runtime(model.SerializeToString())
    inputs = normal, normal * np.float32(1e-40)
    calls = [partial(session.run, None, {"x": x}) for session in sessions for x in inputs]
    ours, ours_tiny, peer, peer_tiny = (t.median for t in race(calls, 1 + rounds // 4))
    return [
        f"{ours:#.3g}",
        f"{ours_tiny:#.3g}",
        f"{ours_tiny / ours:.2f}",
        f"{peer_tiny / peer:.2f}",
    ]


PADDED = "pads = [1, 1, 1, 1]"
TABLE = plain(
    "Subnormal inputs",
    ["Normal, ms", "Subnormal, ms", "Slowdown", f"{ONNX_RUNTIME}'s slowdown"],
    {
        "Product, 128 x 384 x 384": partial(measure, "MatMul", (128, 384), (384, 384)),
        "Product, 1 x 768 x 768": partial(measure, "MatMul", (1, 768), (768, 768)),
        "Convolution, 3 x 3": partial(measure, f"Conv<{PADDED}>", (1, 64, 28, 28), (64, 64, 3, 3)),
        "Convolution, 1 x 1": partial(measure, "Conv", (1, 128, 28, 28), (256, 128, 1, 1)),
        "Convolution, depthwise": partial(
            measure, f"Conv<{PADDED}, group = 96>", (1, 96, 56, 56), (96, 1, 3, 3)
        ),
    },
)
