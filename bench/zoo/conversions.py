"""Recipes for other forms of MiniLM, made from the published f32 file by ONNX Runtime's tools.

Each recipe imports its own tool, since they are slow to load and seldom needed.
"""

import logging
import sys
import warnings
from pathlib import Path

import onnx

from bench.zoo.files import download

MINILM = "Xenova/all-MiniLM-L6-v2"


def minilm_fp16(folder: Path) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(download(MINILM, "onnx/model.onnx")))
    with warnings.catch_warnings(action="ignore"):
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(folder / "model.onnx"))


def minilm_q4(folder: Path) -> None:
    logging.basicConfig()  # Or the import would turn on every library's INFO messages.
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(download(MINILM, "onnx/model.onnx"))
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "model.onnx"))


def minilm_fused(folder: Path) -> None:
    """With com.microsoft's attention, layer norms and GELU."""
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    model = onnx.load(download(MINILM, "onnx/model.onnx"))
    fused = optimize_by_fusion(model, "bert", num_heads=12, hidden_size=384)
    fused.save_model_to_file(str(folder / "model.onnx"))


RECIPES = {
    "minilm-fp16": minilm_fp16,
    "minilm-q4": minilm_q4,
    "minilm-fused": minilm_fused,
}

if __name__ == "__main__":
    RECIPES[sys.argv[1]](Path(sys.argv[2]))
