from spool import _core
from spool._compile import Model, tape_of


class Session(_core.Session):
    """A tape on a device, with the methods of ONNX Runtime's `InferenceSession`.

    Inputs are anything that NumPy or DLPack reads. Results are NumPy arrays that the caller owns.
    Calls release the GIL, and many threads may call one session.

    Args:
        model: A `Tape`, or what `compile` takes.
        device: One of `devices()`.
        threads: 0 means one for each core that the process may use.
    """

    def __init__(self, model: Model | _core.Tape, *, device: str = "cpu", threads: int = 0) -> None:
        super().__init__(tape_of(model), device, threads)
