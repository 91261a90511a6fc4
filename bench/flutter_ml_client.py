"""A client of libspool_flutter_ml: its C functions through ctypes, and a writer of its tapes."""

import ctypes
import os
import struct
from ctypes import c_bool, c_char_p, c_float, c_int32, c_int64, c_void_p
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import spool

LIBRARY = Path(spool.__file__).parents[2] / "lib" / "libspool_flutter_ml.so"
# Each function's result, then its parameters. Strings come back as addresses, to be released.
SIGNATURES: dict[str, list[Any]] = {
    "create_executor": [c_int64, c_bool],
    "free_executor": [None, c_int64],
    "load_tensor_h2d": [None, c_int64, c_char_p, c_void_p, c_int32, c_void_p],
    "retrieve_tensor_d2h_into": [None, c_int64, c_char_p, c_void_p],
    "run_tape": [None, c_int64, c_void_p, c_int32],
    "free_tensor": [None, c_int64, c_char_p],
    "get_tensor_names": [c_void_p, c_int64],
    "free_string": [None, c_void_p],
    "add_pointers": [None, c_void_p, c_void_p, c_int32],
    "init_random_uniform": [None, c_int64, c_char_p, c_float, c_int32],
    "spool_flutter_ml_error": [c_void_p, c_int64],
    "spool_flutter_ml_compilations": [c_int64, c_int64],
}

Operand = str | bool | int | float | list[str]


class Op(IntEnum):
    LOAD_SAMPLE = 2
    STORE_SAMPLE = 4
    COPY = 6
    FILL = 8
    ZERO_GRAD = 10
    ADD = 100
    ADD_INTO = 102
    ADD_SCALAR = 104
    SUBTRACT = 106
    SUBTRACT_INTO = 108
    MULTIPLY = 110
    MULTIPLY_BACKWARD = 111
    DIVIDE = 112
    DIVIDE_BACKWARD = 113
    EXP_ELEMENTWISE = 114
    EXP_BACKWARD = 115
    LOG_ELEMENTWISE = 116
    LOG_BACKWARD = 117
    ABS_ELEMENTWISE = 118
    ABS_BACKWARD = 119
    SQRT_ELEMENTWISE = 120
    SQRT_BACKWARD = 121
    POW_ELEMENTWISE = 122
    POW_BACKWARD = 123
    CLAMP_ELEMENTWISE = 124
    CLAMP_BACKWARD = 125
    MATMUL = 200
    TRANSPOSE = 202
    BROADCAST_ADD = 204
    SCALE_MATRIX = 206
    SCALE_MATRIX_BACKWARD = 207
    RELU = 300
    RELU_BACKWARD = 301
    SIGMOID = 302
    SIGMOID_BACKWARD = 303
    TANH = 304
    TANH_BACKWARD = 305
    GELU_FORWARD = 306
    GELU_BACKWARD = 307
    SOFTMAX_FORWARD = 308
    SOFTMAX_BACKWARD = 309
    MSE_LOSS_FORWARD = 400
    MSE_LOSS_BACKWARD = 401
    BCE_LOSS_FORWARD = 402
    BCE_LOSS_BACKWARD = 403
    SGD_UPDATE = 500
    ADAM_UPDATE = 502
    CLIP_GRAD_VALUE = 504
    SUM_REDUCE = 600
    SUM_REDUCE_BACKWARD = 601
    SUM_REDUCE_COLUMNS = 602
    SUM_REDUCE_ROWS = 604
    EMBEDDING_FORWARD = 606
    EMBEDDING_BACKWARD = 607
    SLICE_ROW = 700
    SLICE_ROW_BACKWARD = 701
    SLICE_COLUMN = 702
    SLICE_COLUMN_BACKWARD = 703
    STACK_ROWS = 704
    STACK_ROWS_BACKWARD = 705
    CONCATENATE = 706
    CONCATENATE_BACKWARD = 707
    PAD2D = 708
    PAD2D_BACKWARD = 709
    CONV2D_FORWARD = 800
    CONV2D_BACKWARD_INPUT = 801
    CONV2D_BACKWARD_KERNEL = 803
    CONV2D_MULTI_FORWARD = 804
    CONV2D_MULTI_BACKWARD_INPUT = 805
    CONV2D_MULTI_BACKWARD_WEIGHT = 807
    IM2COL = 808
    COL2IM = 809
    MAX_POOL_1D_FORWARD = 810
    MAX_POOL_1D_BACKWARD = 811
    MAX_POOL_2D_FORWARD = 812
    MAX_POOL_2D_BACKWARD = 813
    AVG_POOL_2D_FORWARD = 814
    AVG_POOL_2D_BACKWARD = 815
    GLOBAL_AVG_POOL_FORWARD = 816
    GLOBAL_AVG_POOL_BACKWARD = 817
    BATCH_NORM_1D_FORWARD = 820
    BATCH_NORM_1D_BACKWARD = 821
    BATCH_NORM_2D_FORWARD = 822
    BATCH_NORM_2D_BACKWARD = 823
    LAYER_NORM_FORWARD = 824
    LAYER_NORM_BACKWARD = 825
    DROPOUT_FORWARD = 826
    DROPOUT_BACKWARD = 827
    MARKOV_COUNT = 900
    MARKOV_NORMALIZE = 902
    MARKOV_PREDICT = 904
    MATMUL_BIAS_RELU_FORWARD = 1200
    RMS_NORM_FORWARD = 2000
    RMS_NORM_BACKWARD = 2001
    CAUSAL_MASK_FORWARD = 2002
    CAUSAL_MASK_BACKWARD = 2003
    ROPE_FORWARD = 2004
    ROPE_BACKWARD = 2005
    CROSS_ENTROPY_FORWARD = 2006
    CROSS_ENTROPY_BACKWARD = 2007
    ARGMAX_FORWARD = 2008


def encode(opcode: int, *operands: Operand) -> bytes:
    """One instruction; a tape is several, end to end. An operand's type decides its encoding, so an
    f32 must be given as a float even if it is whole."""
    return b"".join(map(_encode_operand, (opcode, *operands)))


def _encode_operand(operand: Operand) -> bytes:
    match operand:
        case str():
            return struct.pack("<H", len(operand.encode())) + operand.encode()
        case bool():
            return struct.pack("?", operand)
        case int():
            return struct.pack("<i", operand)
        case float():
            return struct.pack("<f", operand)
        case list():
            return encode(len(operand), *operand)


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(LIBRARY))
    for name, (result, *parameters) in SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, parameters
    return loaded


def take_string(address: int | None) -> str | None:
    """Copies a string that the library gave, and releases it."""
    text = None if address is None else ctypes.string_at(address).decode()
    library().free_string(address)
    return text


class Engine:
    """An executor. As in C, a call that is refused raises nothing: ask `error`."""

    def __init__(
        self,
        device: str = "cpu",
        threads: int | None = None,
        record: Path | None = None,
        debug: bool = False,
    ) -> None:
        self.c = library()
        self.shapes: dict[str, tuple[int, ...]] = {}  # The library cannot be asked for them.
        settings = {"DEVICE": device, "THREADS": threads, "RECORD": record}
        variables = {f"SPOOL_FLUTTER_ML_{k}": str(v) for k, v in settings.items() if v is not None}
        earlier = {name: os.environ[name] for name in variables if name in os.environ}
        os.environ.update(variables)
        self.handle: int = self.c.create_executor(debug)
        for name in variables:
            del os.environ[name]
        os.environ.update(earlier)
        if not self.handle:
            raise RuntimeError(self.error())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.c.free_executor(self.handle)
        self.handle = 0

    def load(self, name: str, data: ArrayLike) -> None:
        array = np.asarray(data, np.float32, order="C")
        shape = (c_int32 * array.ndim)(*array.shape)
        self.c.load_tensor_h2d(self.handle, name.encode(), array.ctypes.data, array.ndim, shape)
        self.shapes[name] = array.shape

    def retrieve(self, name: str) -> NDArray[np.float32]:
        out = np.full(self.shapes[name], np.nan, np.float32)
        self.c.retrieve_tensor_d2h_into(self.handle, name.encode(), out.ctypes.data)
        return out

    def run(self, tape: bytes | bytearray) -> None:
        self.c.run_tape(self.handle, bytes(tape), len(tape))

    def free(self, name: str) -> None:
        self.c.free_tensor(self.handle, name.encode())
        self.shapes.pop(name, None)

    def names(self) -> list[str]:
        text = take_string(self.c.get_tensor_names(self.handle))
        return text.split(",") if text else []

    def init_random(self, name: str, scale: float, seed: int) -> None:
        self.c.init_random_uniform(self.handle, name.encode(), scale, seed)

    def error(self) -> str | None:
        """Takes the message of the latest refusal."""
        return take_string(self.c.spool_flutter_ml_error(self.handle))

    def compilations(self) -> int:
        return int(self.c.spool_flutter_ml_compilations(self.handle))
