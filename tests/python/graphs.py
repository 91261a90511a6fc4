"""Builds ONNX graphs node by node, and runs them in every way that Spool has."""

import copy
import itertools

import numpy as np
import onnxruntime
from onnx import ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import spool
from support import GPUS, assert_close, devices_for, normal

MICROSOFT = "com.microsoft"


class Graph:
    """Values are known by their names. Sizes that are listed in `free` are declared as symbols."""

    def __init__(self, opset=23, free=(), numbers=None):
        self.opset, self.free = opset, free
        self.numbers = numbers or itertools.count()
        self.nodes, self.weights, self.inputs, self.feeds = [], [], [], {}

    def name(self):
        return f"v{next(self.numbers)}"

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), self.name()))
        return self.weights[-1].name

    def input(self, array, fixed=False):
        name, array = self.name(), np.asarray(array)
        sizes = [f"n{size}" if size in self.free and not fixed else size for size in array.shape]
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, sizes))
        self.feeds[name] = array
        return name

    def node(self, operator, *inputs, outputs=1, **attributes):
        """An input is a name, None, or the elements of a constant. `outputs` is their count, or
        for each whether it is wanted. Gives the names of those that are."""
        domain, _, operator = operator.rpartition(".")
        names = [x if isinstance(x, str) else "" if x is None else self.constant(x) for x in inputs]
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        results = [self.name() if flag else "" for flag in wanted]
        self.nodes.append(helper.make_node(operator, names, results, domain=domain, **attributes))
        return [name for name in results if name]

    def __call__(self, operator, *inputs, **attributes):
        return self.node(operator, *inputs, **attributes)[0]

    def body(self):
        """A graph for a branch or a loop, which may read the values of this one."""
        return Graph(self.opset, self.free, self.numbers)

    def proto(self, outputs):
        ports = [ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, "graph", self.inputs, ports, self.weights)

    def model(self, outputs):
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(self.proto(outputs), opset_imports=opsets, ir_version=11)


def every_way(model, feeds, sampled):
    """The results with the passes on and off, on each device, each after its description."""
    for optimize in (True, False):
        tape = spool.compile(model, optimize=optimize)
        for device in devices_for(model, sampled):
            if sampled and not optimize and device in GPUS:
                continue
            yield f"{device}, {optimize=}", spool.Session(tape, device=device).run(None, feeds)


def onnx_runtime_as_written(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def by_onnx_runtime(model, feeds):
    return onnx_runtime_as_written(model).run(None, feeds)


def by_onnx(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def assert_all_ways_give(model, feeds, expected, tolerance=1e-5, sampled=False):
    """Types and shapes must be the same, and NaN in the same places. The tolerance is a share of
    each element plus 1; integers have none."""
    for way, results in every_way(model, feeds, sampled):
        for ours, theirs in zip(results, map(np.asarray, expected), strict=True):
            bound = tolerance if theirs.dtype.kind == "f" else 0
            np.testing.assert_allclose(ours, theirs, bound, bound, err_msg=way, strict=True)


# The sizes that are free in the inputs of a `Node`.
BATCH, TOKENS, PAST = 3, 5, 7
FREE = (0, BATCH, TOKENS, PAST, PAST + TOKENS)


class Fed:
    """An input that is given at run time."""

    def __init__(self, array):
        self.array = np.asarray(array)


def fed(*shape, seed=1):
    return Fed(normal(*shape, seed=seed))


class Node:
    """A model of one node, and what tells its right results."""

    def __init__(
        self, operator, *inputs, version=23, oracle=by_onnx_runtime, tolerance=2e-5, **rest
    ):
        self.operator, self.inputs, self.attributes = operator, list(inputs), rest
        self.opset, self.oracle, self.tolerance = version, oracle, tolerance

    def __str__(self):
        return self.operator.removeprefix(MICROSOFT + ".")

    def build(self):
        graph = Graph(self.opset, FREE)
        inputs = [graph.input(x.array) if isinstance(x, Fed) else x for x in self.inputs]
        return graph.model(graph.node(self.operator, *inputs, **self.attributes)), graph.feeds

    def run(self):
        model, feeds = self.build()
        return spool.Session(model).run(None, feeds)

    def check(self):
        model, feeds = self.build()
        assert_all_ways_give(model, feeds, self.oracle(model, feeds), self.tolerance, sampled=True)

    def check_float16(self):
        """The node in float16 gives float16, and nearly what it gives in float32."""

        def narrow(x):
            if isinstance(x, Fed):
                return Fed(narrow(x.array))
            return x.astype(np.float16) if x is not None and x.dtype == np.float32 else x

        half = copy.copy(self)
        half.inputs = [narrow(x) for x in self.inputs]
        assert_close(half.run(), [narrow(y) for y in self.run()], tolerance=1e-2)
