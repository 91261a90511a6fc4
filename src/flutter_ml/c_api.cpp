#include <spool/flutter_ml.h>

#include <charconv>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "core/heap.hpp"
#include "flutter_ml/executor.hpp"
#include "flutter_ml/recording.hpp"
#include "vm/c_guards.hpp"

namespace spool::flutter_ml {
namespace {

void say(const std::string& text) {
  std::string line = "spool_flutter_ml: " + text;
  std::ranges::replace(line, '\n', ' ');
  std::fputs((line + "\n").c_str(), stderr);
}

void warn(const std::string& text) { say("warning: " + text); }

std::string setting(const std::string& name) {
  const char* text = std::getenv(("SPOOL_FLUTTER_ML_" + name).c_str());
  return text != nullptr ? text : "";
}

Executor::Options options_from_environment(bool debug) {
  Executor::Options options{.warn = warn};
  if (debug) options.note = say;
  if (const std::string device = setting("DEVICE"); !device.empty()) options.device = device;
  const std::string threads = setting("THREADS");
  const char* end = threads.data() + threads.size();
  if (!threads.empty() &&
      (std::from_chars(threads.data(), end, options.threads).ptr != end || options.threads == 0))
    fail("SPOOL_FLUTTER_ML_THREADS is {}, which is not a whole number of at least 1",
         quote(threads));
  return options;
}

/// The latest refusal, until it is taken.
struct Errors {
  std::mutex mutex;
  std::optional<std::string> latest;
};

/// What a handle stands for. Its mutex guards all of it.
struct Engine : Errors {
  explicit Engine(const Executor::Options& options) : executor(options) {}

  /// A recording that fails ends, and the program goes on.
  template <class Body>
  void while_recording(const Body& body) {
    try {
      body();
    } catch (const Error& error) {
      recorder.reset();
      warn(error.what());
    }
  }

  void record(const Recorded& call) {
    if (recorder) while_recording([&] { recorder->add(call); });
  }

  Executor executor;
  std::optional<Recorder> recorder;
  bool has_hidden_a_name = false;
};

/// Handles are numbers that are never used again, so a stale one is refused.
struct Engines : Errors {
  static Engines& all() {
    static auto& engines =
        *new Engines();  // Their threads must not be joined while the process ends.
    return engines;
  }

  std::shared_ptr<Engine> find(std::int64_t handle) {
    const std::lock_guard lock(mutex);
    const auto found = by_handle.find(handle);
    return found != by_handle.end() ? found->second : nullptr;
  }

  /// Each isolate has an executor, so later ones record to "run.2.json" and so on.
  std::filesystem::path next_recording(std::filesystem::path path) {
    const std::lock_guard lock(mutex);
    if (const int number = ++recordings[std::filesystem::absolute(path)]; number > 1)
      path.replace_extension(std::to_string(number) + path.extension().string());
    return path;
  }

  std::map<std::int64_t, std::shared_ptr<Engine>> by_handle;
  std::int64_t last_handle = 0;
  std::map<std::filesystem::path, int> recordings;
};

/// No exception leaves this. flutter_ml's functions have no status, so it tells standard error.
template <class Body>
void reporting(std::string_view function, Errors& errors, const Body& body) noexcept {
  const auto report = [&](const char* cause) {
    try {
      const std::lock_guard lock(errors.mutex);
      say(errors.latest.emplace(fmt::format("{}: {}", function, cause)));
    } catch (const std::exception&) {
      std::fputs("spool_flutter_ml: out of memory\n", stderr);
    }
  };
  try {
    body();
  } catch (const std::bad_alloc&) {
    report("out of memory");
  } catch (const std::exception& error) {
    report(error.what());
  }
}

template <class Body>
void with_engine(std::string_view function, std::int64_t handle, const Body& body) noexcept {
  const std::shared_ptr<Engine> engine = Engines::all().find(handle);
  reporting(function, engine ? static_cast<Errors&>(*engine) : Engines::all(), [&] {
    if (!engine) fail("there is no executor {}", handle);
    const std::lock_guard lock(engine->mutex);
    body(*engine);
  });
}

/// Null is no error where there is nothing to point to.
template <class T>
std::span<T> array(T* pointer, std::int64_t count, std::string_view what) {
  if (count < 0) fail("the length of {} is {}", what, count);
  return vm::required(pointer, static_cast<std::size_t>(count), what);
}

}  // namespace
}  // namespace spool::flutter_ml

using namespace spool;
using namespace spool::flutter_ml;

int64_t create_executor(bool debug) {
  Engines& engines = Engines::all();
  std::int64_t handle = 0;
  reporting(__func__, engines, [&] {
    debug = debug || (!setting("DEBUG").empty() && setting("DEBUG") != "0");
    const Executor::Options options = options_from_environment(debug);
    const auto engine = std::make_shared<Engine>(options);
    if (const std::string path = setting("RECORD"); !path.empty())
      engine->while_recording(
          [&] { engine->recorder.emplace(engines.next_recording(path), debug); });
    if (debug) say(fmt::format("Spool {} runs on {}", spool_version(), quote(options.device)));
    const std::lock_guard lock(engines.mutex);
    handle = engines.by_handle.emplace(++engines.last_handle, engine).first->first;
  });
  return handle;
}

void free_executor(int64_t executor) {
  if (executor == 0) return;
  with_engine(__func__, executor, [&](Engine&) {
    const std::lock_guard lock(Engines::all().mutex);
    Engines::all().by_handle.erase(executor);
  });
  trim_heap();
}

void load_tensor_h2d(int64_t executor, const char* name, const float* data, int32_t rank,
                     const int32_t* shape) {
  with_engine(__func__, executor, [&](Engine& engine) {
    vm::required(name, "the name");
    const Tensor tensor =
        with_context([&] { return quote(name); },
                     [&] {
                       Shape sizes;
                       for (const std::int32_t size : array(shape, rank, "the shape"))
                         sizes.push_back(size);
                       return Tensor::borrow(DType::kF32, sizes,
                                             array(data, element_count(sizes), "the data").data());
                     });
    engine.executor.load(name, tensor);
    engine.record({Recorded::Kind::kLoad, name, tensor});
  });
}

void retrieve_tensor_d2h_into(int64_t executor, const char* name, float* out) {
  with_engine(__func__, executor, [&](Engine& engine) {
    const Tensor tensor = engine.executor.retrieve(vm::required(name, "the name"));
    std::ranges::copy(tensor.values<float>(), array(out, tensor.count(), "the output").begin());
    engine.record({Recorded::Kind::kRetrieve, name, tensor});
  });
}

void run_tape(int64_t executor, const uint8_t* tape, int32_t byte_count) {
  with_engine(__func__, executor, [&](Engine& engine) {
    const std::span<const std::byte> bytes = std::as_bytes(array(tape, byte_count, "the tape"));
    try {
      engine.executor.run(read_script(bytes));
    } catch (const Error& error) {
      engine.record({.kind = Recorded::Kind::kRun, .tape = bytes, .refusal = error.what()});
      throw;
    }
    engine.record({.kind = Recorded::Kind::kRun, .tape = bytes});
  });
}

void free_tensor(int64_t executor, const char* name) {
  with_engine(__func__, executor, [&](Engine& engine) {
    engine.executor.free(vm::required(name, "the name"));
    engine.record({Recorded::Kind::kFree, name});
  });
}

const char* get_tensor_names(int64_t executor) {
  const char* list = nullptr;
  with_engine(__func__, executor, [&](Engine& engine) {
    std::vector<std::string_view> names = engine.executor.names();
    std::erase_if(names, [&](std::string_view name) {
      const bool has_comma = name.find(',') != std::string_view::npos;
      if (has_comma && !std::exchange(engine.has_hidden_a_name, true))
        warn(fmt::format("{} holds a comma, so the list of names leaves it out", quote(name)));
      return has_comma;
    });
    list = ::strdup(join(names, std::identity(), ",").c_str());
  });
  return list;
}

void free_string(const char* text) { std::free(const_cast<char*>(text)); }

void add_pointers(float* dst, const float* src, int32_t count) {
  reporting(__func__, Engines::all(), [&] {
    const std::span<float> sums = array(dst, count, "dst");
    std::ranges::transform(sums, array(src, count, "src"), sums.begin(), std::plus());
  });
}

void init_random_uniform(int64_t executor, const char* name, float scale, int32_t seed) {
  with_engine(__func__, executor, [&](Engine& engine) {
    engine.executor.fill_uniform(vm::required(name, "the name"), scale, seed);
    engine.record({.kind = Recorded::Kind::kRandom, .name = name, .scale = scale, .seed = seed});
  });
}

const char* spool_flutter_ml_error(int64_t executor) {
  const std::shared_ptr<Engine> engine = Engines::all().find(executor);
  Errors& errors = engine ? static_cast<Errors&>(*engine) : Engines::all();
  const std::lock_guard lock(errors.mutex);
  const std::optional<std::string> message = std::exchange(errors.latest, std::nullopt);
  return message ? ::strdup(message->c_str()) : nullptr;
}

int64_t spool_flutter_ml_compilations(int64_t executor) {
  std::int64_t count = -1;
  with_engine(__func__, executor, [&](Engine& engine) { count = engine.executor.compilations(); });
  return count;
}
