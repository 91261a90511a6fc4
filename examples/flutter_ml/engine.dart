/// flutter_ml's native engine, through dart:ffi alone.
library;

import 'dart:convert';
import 'dart:ffi';
import 'dart:typed_data';

import 'tape.dart';

typedef _Bytes = Pointer<Uint8>;
typedef _Floats = Pointer<Float>;

// The name is bare, as in flutter_ml, so LD_LIBRARY_PATH picks the engine.
final _library = DynamicLibrary.open('libcuda_executor.so');

/// The ten functions. Like flutter_ml, this looks up all of them at the start.
class Functions {
  final createExecutor = _library
      .lookupFunction<Int64 Function(Bool), int Function(bool)>(
        'create_executor',
      );
  final freeExecutor = _library
      .lookupFunction<Void Function(Int64), void Function(int)>(
        'free_executor',
      );
  final loadTensor = _library
      .lookupFunction<
        Void Function(Int64, _Bytes, _Floats, Int32, Pointer<Int32>),
        void Function(int, _Bytes, _Floats, int, Pointer<Int32>)
      >('load_tensor_h2d');
  final retrieveTensor = _library
      .lookupFunction<
        Void Function(Int64, _Bytes, _Floats),
        void Function(int, _Bytes, _Floats)
      >('retrieve_tensor_d2h_into');
  final runTape = _library
      .lookupFunction<
        Void Function(Int64, _Bytes, Int32),
        void Function(int, _Bytes, int)
      >('run_tape');
  final freeTensor = _library
      .lookupFunction<Void Function(Int64, _Bytes), void Function(int, _Bytes)>(
        'free_tensor',
      );
  final getTensorNames = _library
      .lookupFunction<_Bytes Function(Int64), _Bytes Function(int)>(
        'get_tensor_names',
      );
  final freeString = _library
      .lookupFunction<Void Function(_Bytes), void Function(_Bytes)>(
        'free_string',
      );
  final addPointers = _library
      .lookupFunction<
        Void Function(_Floats, _Floats, Int32),
        void Function(_Floats, _Floats, int)
      >('add_pointers');
  final initRandomUniform = _library
      .lookupFunction<
        Void Function(Int64, _Bytes, Float, Int32),
        void Function(int, _Bytes, double, int)
      >('init_random_uniform');
}

// Spool adds these two. Dart looks each up when it is first used.
final _takeError = _library
    .lookupFunction<_Bytes Function(Int64), _Bytes Function(int)>(
      'spool_flutter_ml_error',
    );
final _compilations = _library
    .lookupFunction<Int64 Function(Int64), int Function(int)>(
      'spool_flutter_ml_compilations',
    );

final _malloc = DynamicLibrary.process()
    .lookupFunction<Pointer Function(Size), Pointer Function(int)>('malloc');
final _free = DynamicLibrary.process()
    .lookupFunction<Void Function(Pointer), void Function(Pointer)>('free');

/// A call that the engine would not carry out.
class Refusal implements Exception {
  Refusal(this.message);
  final String message;
}

/// An executor, which holds tensors by name and runs tapes on them.
class Engine {
  Engine() {
    _executor = _c.createExecutor(false);
    _finishCall();
    if (_executor == 0) throw Refusal('create_executor gave no executor');
  }

  final _c = Functions();
  late final int _executor;
  final _lent = <Pointer>[];

  final isSpool = _library.providesSymbol('spool_flutter_ml_error');

  /// How many tapes have been compiled. Only Spool can tell.
  int get compilations => _compilations(_executor);

  /// Creates or replaces a tensor. Without [data], it is all zeros.
  void load(Tensor tensor, [List<double>? data]) {
    final floats = Float32List(tensor.size)..setAll(0, data ?? []);
    final shape = _lend<Int32>(Int32List.fromList(tensor.shape));
    final rank = tensor.shape.length;
    _c.loadTensor(_executor, _name(tensor), _lend(floats), rank, shape);
    _finishCall();
  }

  /// Fills a tensor with numbers from -[scale] to [scale].
  void randomize(Tensor tensor, double scale, int seed) {
    _c.initRandomUniform(_executor, _name(tensor), scale, seed);
    _finishCall();
  }

  List<double> retrieve(Tensor tensor) {
    final out = _lend<Float>(Float32List(tensor.size));
    _c.retrieveTensor(_executor, _name(tensor), out);
    final data = Float32List.fromList(out.asTypedList(tensor.size));
    _finishCall();
    return data;
  }

  void run(Tape tape) {
    final bytes = Uint8List.fromList(tape.bytes);
    _c.runTape(_executor, _lend(bytes), bytes.length);
    _finishCall();
  }

  void close() => _c.freeExecutor(_executor);

  _Bytes _name(Tensor tensor) => _lend(utf8.encode('${tensor.name}\x00'));

  /// A copy in C's memory, which lasts until [_finishCall].
  Pointer<T> _lend<T extends NativeType>(TypedData data) {
    final bytes = Uint8List.sublistView(data);
    final copy = _malloc(bytes.length + 1).cast<Uint8>(); // Never 0 bytes.
    if (copy == nullptr) throw OutOfMemoryError();
    copy.asTypedList(bytes.length).setAll(0, bytes);
    _lent.add(copy);
    return copy.cast();
  }

  /// The ten functions cannot return an error, so this asks Spool for one.
  void _finishCall() {
    _lent
      ..forEach(_free)
      ..clear();
    final text = isSpool ? _takeError(_executor) : nullptr.cast<Uint8>();
    if (text == nullptr) return;
    final message = utf8.decode([for (var i = 0; text[i] != 0; i++) text[i]]);
    _c.freeString(text);
    throw Refusal(message);
  }
}
