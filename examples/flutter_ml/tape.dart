/// Writes flutter_ml's tapes.
library;

import 'dart:convert';
import 'dart:typed_data';

/// The name and shape of a tensor. Its numbers are in the engine.
class Tensor {
  Tensor(this.name, this.shape);
  final String name;
  final List<int> shape;

  int get size => shape.fold(1, (product, length) => product * length);
  Tensor get grad => Tensor('${name}_grad', shape);
}

/// The few opcodes that the example needs.
enum Op {
  fill(8),
  zeroGrad(10),
  addInto(102),
  matmul(200),
  broadcastAdd(204),
  reluBackward(301),
  sigmoid(302),
  sigmoidBackward(303),
  bceLoss(402),
  bceLossBackward(403),
  adamUpdate(502),
  sumColumns(602),
  dropout(826),
  dropoutBackward(827),
  matmulBiasRelu(1200);

  const Op(this.code);
  final int code;
}

/// An operand that is left blank, for [Tape.patch] to fill in before a run.
enum Blank { lr, step, rate, seed }

class Tape {
  final bytes = <int>[];
  final _blanks = <(Blank, int)>[];

  /// Appends an instruction. An `int` is an i32, and a `double` an f32.
  void add(Op op, List<Object> operands) {
    for (final operand in [op.code, ...operands]) {
      if (operand is Blank) _blanks.add((operand, bytes.length));
      bytes.addAll(_encode(operand));
    }
  }

  /// Overwrites every such operand in place.
  void patch(Blank blank, num value) {
    for (final (which, offset) in _blanks) {
      if (which == blank) bytes.setAll(offset, _encode(value));
    }
  }
}

// Numbers are in the host's byte order, as in typed lists.
List<int> _encode(Object operand) => switch (operand) {
  Blank() => Uint8List(4),
  bool() => [operand ? 1 : 0],
  int() => Int32List.fromList([operand]).buffer.asUint8List(),
  double() => Float32List.fromList([operand]).buffer.asUint8List(),
  Tensor(:final name) => _counted(utf8.encode(name)),
  _ => throw ArgumentError.value(operand, 'operand'),
};

List<int> _counted(List<int> text) =>
    Uint16List.fromList([text.length]).buffer.asUint8List() + text;
