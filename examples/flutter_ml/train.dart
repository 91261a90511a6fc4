/// Trains a network to tell two spirals apart, with the calls that flutter_ml
/// would make. It needs no package. After `make`:
///
///     export LD_LIBRARY_PATH=build/plain/lib/spool/flutter_ml
///     dart examples/flutter_ml/train.dart
library;

import 'dart:io';
import 'dart:math';

import 'engine.dart';
import 'tape.dart';

const batch = 128;
const steps = 1000;

/// Each layer writes its part of the four tapes of a training step.
class Network {
  Network(this.engine) {
    points = _variable([batch, 2]);
    labels = _variable([batch, 1]);
    final hidden = _dropout(_denseRelu(_denseRelu(points, 64), 64));
    guesses = _sigmoid(_dense(hidden, 1));
    loss = _crossEntropy(guesses, labels);

    backward.add(Op.fill, [loss.grad, 1.0]);
    for (final writeGradient in _gradients.reversed) {
      writeGradient();
    }
  }

  final Engine engine;
  late final Tensor points, labels, guesses, loss;
  final zero = Tape(), forward = Tape(), backward = Tape(), optimizer = Tape();
  final _gradients = <void Function()>[];
  var _tensorCount = 0;

  /// Takes Adam's [step], counted from 1, and gives the loss before it.
  double train(Batch examples, int step) {
    engine.load(points, examples.points);
    engine.load(labels, examples.labels);
    forward.patch(Blank.rate, 0.1);
    forward.patch(Blank.seed, step);
    optimizer.patch(Blank.lr, 0.02 * (1 - step / (steps + 1)));
    optimizer.patch(Blank.step, step);
    [zero, forward, backward, optimizer].forEach(engine.run);
    return engine.retrieve(loss).single;
  }

  /// The share of the examples that it gets right, without dropout.
  double accuracy(Batch examples) {
    engine.load(points, examples.points);
    engine.run(forward..patch(Blank.rate, 0.0));
    final answers = engine.retrieve(guesses).indexed;
    final right = answers.where((a) => a.$2.round() == examples.labels[a.$1]);
    return right.length / batch;
  }

  /// No instruction allocates, so every tensor starts as an upload of zeros.
  Tensor _zeros(List<int> shape) {
    final tensor = Tensor('t_gpu_${_tensorCount++}', shape);
    engine.load(tensor);
    return tensor;
  }

  Tensor _variable(List<int> shape) {
    final tensor = _zeros(shape);
    engine.load(tensor.grad);
    zero.add(Op.zeroGrad, [tensor.grad]);
    return tensor;
  }

  Tensor _parameter(List<int> shape) {
    const b1 = 0.9, b2 = 0.999, eps = 1e-7, decay = 0.0;
    const settings = [Blank.lr, b1, b2, eps, Blank.step, decay];
    final w = _variable(shape), m = _zeros(shape), v = _zeros(shape);
    optimizer.add(Op.adamUpdate, [w, w.grad, m, v, ...settings]);
    return w;
  }

  Tensor _weights(Tensor x, int width) {
    final w = _parameter([x.shape.last, width]);
    engine.randomize(w, sqrt(6 / x.shape.last), _tensorCount);
    return w;
  }

  /// Adds the gradients of `y = x w` to those of `x` and `w`.
  void _productGradient(Tensor x, Tensor w, Tensor y) {
    backward.add(Op.matmul, [y.grad, w, x.grad, false, true, 1.0, 1.0, true]);
    backward.add(Op.matmul, [x, y.grad, w.grad, true, false, 1.0, 1.0, true]);
  }

  Tensor _dense(Tensor x, int width) {
    final w = _weights(x, width), bias = _parameter([width]);
    final product = _variable([batch, width]), y = _variable([batch, width]);
    forward.add(Op.matmul, [x, w, product, false, false, 1.0, 0.0, true]);
    forward.add(Op.broadcastAdd, [product, bias, y]);
    _gradients.add(() {
      backward.add(Op.addInto, [y.grad, product.grad]);
      backward.add(Op.sumColumns, [y.grad, bias.grad]);
      _productGradient(x, w, product);
    });
    return y;
  }

  Tensor _denseRelu(Tensor x, int width) {
    final w = _weights(x, width), bias = _parameter([width]);
    final y = _variable([batch, width]), sum = _variable([batch, width]);
    forward.add(Op.matmulBiasRelu, [x, w, bias, y, sum]);
    _gradients.add(() {
      backward.add(Op.reluBackward, [sum, y.grad, sum.grad]);
      backward.add(Op.sumColumns, [sum.grad, bias.grad]);
      _productGradient(x, w, sum);
    });
    return y;
  }

  Tensor _dropout(Tensor x) {
    final y = _variable(x.shape), mask = _zeros(x.shape);
    forward.add(Op.dropout, [x, y, mask, Blank.rate, Blank.seed]);
    _gradients.add(() {
      backward.add(Op.dropoutBackward, [y.grad, mask, x.grad]);
    });
    return y;
  }

  Tensor _sigmoid(Tensor x) {
    final y = _variable(x.shape);
    forward.add(Op.sigmoid, [x, y]);
    _gradients.add(() {
      backward.add(Op.sigmoidBackward, [y, y.grad, x.grad]);
    });
    return y;
  }

  Tensor _crossEntropy(Tensor x, Tensor target) {
    final y = _variable([]);
    forward.add(Op.bceLoss, [x, target, y]);
    _gradients.add(() {
      backward.add(Op.bceLossBackward, [y.grad, x, target, x.grad]);
    });
    return y;
  }
}

typedef Batch = ({List<double> points, List<double> labels});

/// New points on two arms of one and a half turns, labelled 0 and 1.
Batch spirals(Random random) {
  final points = <double>[], labels = <double>[];
  for (var i = 0; i < batch; i++) {
    final arm = i % 2, along = random.nextDouble();
    final angle = pi * (3 * along + arm);
    final radius = 0.2 + 2 * along + 0.2 * random.nextDouble();
    points.addAll([radius * cos(angle), radius * sin(angle)]);
    labels.add(arm.toDouble());
  }
  return (points: points, labels: labels);
}

void learnSpirals(Engine engine) {
  print('engine: ${engine.isSpool ? 'Spool' : 'not Spool'}');
  final network = Network(engine), random = Random(0);
  for (var step = 1; step <= steps; step++) {
    final loss = network.train(spirals(random), step);
    if (step == 1 || step % 200 == 0) {
      print('step $step: loss ${loss.toStringAsFixed(4)}');
    }
  }
  final percent = 100 * network.accuracy(spirals(random));
  print('accuracy on new points: ${percent.toStringAsFixed(1)}%');
  if (engine.isSpool) print('tapes compiled: ${engine.compilations}');
}

void main() {
  Engine? engine;
  try {
    learnSpirals(engine = Engine());
  } on Refusal catch (refusal) {
    stderr.writeln('the engine refused: ${refusal.message}');
    exitCode = 1;
  } finally {
    engine?.close();
  }
}
