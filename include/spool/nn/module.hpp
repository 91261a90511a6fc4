// Modules: weights with names, and the functions that use them.
#pragma once

#include <spool/ops.hpp>
#include <spool/runtime.hpp>

#include <deque>
#include <functional>

namespace spool::nn {

/// Seeds the initial weights that this thread makes from now on, and what dropout drops outside a
/// trainer or a session. The seed starts at 0.
SPOOL_API void manual_seed(std::uint64_t seed);
/// The next initial weights: f32, uniform from -`bound` to `bound`.
SPOOL_API Tensor uniform(const Shape& shape, double bound);
/// The next initial weights: f32, of mean 0 and variance 1.
SPOOL_API Tensor normal(const Shape& shape);

class Module;

/// A weight of a module, which can list and replace it. Without a tensor it is no value.
class SPOOL_API Parameter : public Value {
 public:
  /// `owner` must outlive this.
  Parameter(Module* owner, std::string name, const std::optional<Tensor>& initial = {},
            const Names& axes = {});
  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;
  ~Parameter();

  /// Makes it a new weight, which starts as this tensor. `axes` may be empty, for no names.
  void reset(const Tensor& initial, const Names& axes = {});

 private:
  friend class Module;

  Module* owner_;
  std::string name_;
};

/// A layer or a model. A member is made with its owner and its name, which together give the names
/// of its weights:
///
///     struct Classifier : nn::Module {
///       nn::Linear hidden{this, "hidden", {"pixel", 784}, {"feature", 256}};  // "hidden.weight"
///       nn::Linear out{this, "out", {"feature", 256}, {"label", 10}};
///       Value forward(const Value& x) const override { return out(relu(hidden(x))); }
///     };
///
/// One that takes or gives anything else defines its own `operator()` in the place of `forward`.
class SPOOL_API Module {
 public:
  Module() = default;
  /// `owner` may be null; if not, it must outlive this.
  Module(Module* owner, std::string name);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module();

  /// `forward`, in a `Scope`.
  Value operator()(const Value& x) const;

  /// The graph from `x`, made by `input`, to a result called `output`.
  Graph trace(const Value& x, const std::string& output = "output") const;

  /// Whether this module and its members drop out and use the batch's statistics. They do at first.
  void train(bool training = true) { training_ = training; }
  void eval() { train(false); }
  bool training() const { return training_ && (owner_ == nullptr || owner_->training()); }

  /// Visits each weight and running statistic, with its path from here. It may replace them.
  void for_each_tensor(const std::function<void(const std::string& path, Value&)>& visit);
  /// Those, by their paths.
  std::vector<NamedValue> weights() const;
  NamedTensors state_dict() const;
  /// Replaces weights by tensors of their shapes and types, or refuses and changes nothing. If
  /// `strict`, there must be one for each weight and no others.
  void load_state_dict(const NamedTensors& state, bool strict = true);

 protected:
  /// While one lives, operations are attributed to the module in messages and listings.
  class SPOOL_API Scope {
   public:
    explicit Scope(const Module* module);

   private:
    std::shared_ptr<void> source_;
  };

  virtual Value forward(const Value& x) const;

  /// From the outermost owner, as in "blocks.0.norm".
  const std::string& path() const { return path_; }

 private:
  friend class Parameter;

  ByName<Parameter*> parameters_by_path() const;

  Module* owner_ = nullptr;
  std::string name_;
  std::string path_;
  std::vector<Parameter*> parameters_;
  std::vector<Module*> members_;
  bool training_ = true;
};

/// Modules of one type, which are called "0", "1" and so on. Its `forward` applies them in turn.
template <class Layer>
class List : public Module {
 public:
  /// Each is made with the same arguments.
  template <class... Arguments>
  List(Module* owner, std::string name, std::size_t count, const Arguments&... arguments)
      : Module(owner, std::move(name)) {
    for (std::size_t i = 0; i < count; ++i)
      layers_.emplace_back(this, std::to_string(i), arguments...);
  }

  std::size_t size() const { return layers_.size(); }
  Layer& operator[](std::size_t i) { return layers_.at(i); }
  const Layer& operator[](std::size_t i) const { return layers_.at(i); }
  auto begin() const { return layers_.begin(); }
  auto end() const { return layers_.end(); }

 protected:
  Value forward(const Value& x) const override {
    Value y = x;
    for (const Module& layer : layers_) y = layer(y);
    return y;
  }

 private:
  std::deque<Layer> layers_;
};

/// Layers and functions that are applied in turn. A layer is called by its position.
///
///     nn::Sequential model;
///     model.add<nn::Linear>(784, 256).add(relu).add<nn::Linear>(256, 10);
class SPOOL_API Sequential : public Module {
 public:
  using Module::Module;

  template <class Layer, class... Arguments>
  Sequential& add(const Arguments&... arguments) {
    const auto layer = std::make_shared<Layer>(this, std::to_string(steps_.size()), arguments...);
    return add([layer](const Value& x) { return static_cast<const Module&>(*layer)(x); });
  }
  Sequential& add(std::function<Value(const Value&)> step);

 protected:
  Value forward(const Value& x) const override;

 private:
  std::vector<std::function<Value(const Value&)>> steps_;
};

}  // namespace spool::nn
