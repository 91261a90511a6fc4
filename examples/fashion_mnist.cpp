// Trains a small convolutional network on Fashion-MNIST, saves it as a tape, and tests that tape.
//
//     fashion_mnist [TAPE [DATA_FOLDER]]
#include <spool/spool.hpp>

#include <cstdio>

namespace nn = spool::nn;
using spool::Value;

struct Classifier : nn::Module {
  nn::Conv2d conv1{this, "conv1", 1, 32, 3, {.padding = 1}};
  nn::BatchNorm norm1{this, "norm1", 32};
  nn::Conv2d conv2{this, "conv2", 32, 64, 3, {.padding = 1}};
  nn::BatchNorm norm2{this, "norm2", 64};
  nn::Linear hidden{this, "hidden", 64 * 7 * 7, 128};
  nn::Linear out{this, "out", 128, 10};

  Value forward(const Value& pixels) const override {
    Value x = expand_dims(cast(pixels, spool::DType::kF32) / 255, {1});  // [batch, 1, 28, 28]
    x = max_pool(relu(norm1(conv1(x))), {2, 2});                         // [batch, 32, 14, 14]
    x = max_pool(relu(norm2(conv2(x))), {2, 2});                         // [batch, 64, 7, 7]
    return out(relu(hidden(flatten(x, 1))));                             // [batch, 10]
  }
};

int main(int argc, char** argv) try {
  const std::filesystem::path tape = argc > 1 ? argv[1] : "fashion_mnist.tape";
  const std::filesystem::path data = argc > 2 ? argv[2] : "/usr/share/datasets/fashion-mnist";

  // The model, its gradients and the optimiser are compiled into one tape.
  const Classifier model;
  spool::Trainer trainer(model.trace(spool::input("image", "u8[batch, 28, 28]"), "logits"),
                         {.loss = "cross_entropy", .optimizer = spool::AdamW{.lr = 1e-3}});

  const spool::Tensor images = spool::read_idx(data / "train-images-idx3-ubyte.gz");
  const spool::Tensor labels = spool::read_idx(data / "train-labels-idx1-ubyte.gz");
  trainer.fit({{"image", images}}, labels, {.epochs = 2, .batch_size = 64});
  trainer.set_learning_rate(1e-4F);  // Smaller steps, to settle.
  trainer.fit({{"image", images}}, labels, {.epochs = 1, .batch_size = 64});
  trainer.save(tape);
  std::printf("saved %s\n", tape.c_str());

  // From here on, the file is all that is needed.
  const spool::Tensor test_images = spool::read_idx(data / "t10k-images-idx3-ubyte.gz");
  const spool::Tensor test_labels = spool::read_idx(data / "t10k-labels-idx1-ubyte.gz");
  const spool::Evaluation test = spool::Trainer::load(tape).evaluate(
      spool::make_dataset({{"image", test_images}}, test_labels));
  std::printf("test accuracy: %.1f%%\n", 100 * test.accuracy.value_or(0));
} catch (const spool::Error& error) {
  std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
  return 1;
}
