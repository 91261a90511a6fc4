#include "devices/gpu/webgpu/connection.hpp"

#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>

#include "core/memory.hpp"
#include "core/text.hpp"

namespace spool::gpu::wgpu {
namespace {

// These bound the memory that queued work holds.
constexpr std::size_t kMostSubmissions = 16;
constexpr std::size_t kTransferBytes = std::size_t{16} << 20;

struct Failure {
  ErrorType type = ErrorType::kNone;
  std::string message;
};

/// The callback runs on the thread whose call failed, before that returns.
thread_local Failure first_failure;

/// The connections that are open. At exit it waits for their work, or a software driver would still
/// be compiling and running it while its own statics are destroyed.
class OpenConnections {
 public:
  static OpenConnections& all() {
    static OpenConnections& connections = *new OpenConnections;
    return connections;
  }

  void add(Connection* connection) {
    const std::lock_guard lock(mutex_);
    open_.insert(connection);
  }

  void remove(Connection* connection) {
    const std::lock_guard lock(mutex_);
    open_.erase(connection);
  }

 private:
  OpenConnections() {
    std::atexit([] { all().finish(); });
  }

  void finish() {
    if (fork_guard.is_forked()) return;
    const std::lock_guard lock(mutex_);
    for (Connection* connection : open_) connection->finish();
  }

  std::mutex mutex_;
  std::set<Connection*> open_;
};

}  // namespace

Connection::Connection(Adapter* adapter)
    : device_(request_device(adapter)), queue_(api().get_queue(device())) {
  OpenConnections::all().add(this);
}

Connection::~Connection() {
  if (fork_guard.is_forked()) return;
  OpenConnections::all().remove(this);
  finish();
}

Owned<Device> Connection::request_device(Adapter* adapter) {
  is_software_ =
      std::ranges::find(adapters(), adapter, &Found::handle)->type == AdapterType::kSoftware;
  const auto on_loss = [](Device* const*, std::uint32_t, Text, void* self, void*) {
    static_cast<Connection*>(self)->is_lost_ = true;
  };
  const auto on_error = [](Device* const*, ErrorType type, Text message, void* self, void*) {
    // Many calls report a loss, or a lack of memory, only as an error of validation.
    const std::string_view text = message.view();
    if (text.ends_with("device is lost\n")) static_cast<Connection*>(self)->is_lost_ = true;
    if (text.ends_with("Not enough memory left.\n")) type = ErrorType::kOutOfMemory;
    if (first_failure.type != ErrorType::kNone) return;
    first_failure.type = type;
    try {  // No exception may pass through the library.
      first_failure.message = text;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    }
  };
  using Answer = std::pair<Device*, std::string>;
  const auto on_answer = [](Status, Device* device, Text message, void* context, void*) {
    *static_cast<Answer*>(context) = {device, std::string(message.view())};
  };
  api().get_limits(adapter, &limits_);
  const Feature timestamps = Feature::kTimestamps;
  const char* const setting = std::getenv("SPOOL_WGPU_TIMESTAMPS");
  has_timestamps_ = api().has_feature(adapter, timestamps) != 0 &&
                    (setting == nullptr || std::string_view(setting) != "0");
  const DeviceDescriptor descriptor{.feature_count = has_timestamps_ ? 1U : 0U,
                                    .features = &timestamps,
                                    .limits = &limits_,
                                    .on_loss = {.function = on_loss, .context = this},
                                    .on_error = {.function = on_error, .context = this}};
  Answer answer;
  api().request_device(adapter, &descriptor,
                       Callback<Status, Device*, Text>{.function = on_answer, .context = &answer});
  if (answer.first == nullptr) fail("the WebGPU adapter cannot be opened: {}", answer.second);
  return {answer.first, {api().release_device.address}};
}

void Connection::check() const {
  const Failure failure = std::exchange(first_failure, {});
  if (is_lost_) fail("the device was lost, with all that it held; start the program again");
  if (failure.type == ErrorType::kOutOfMemory) fail("the device is out of memory");
  if (failure.type != ErrorType::kNone) fail("WebGPU: {}", failure.message);
}

Owned<Buffer> Connection::try_buffer(std::uint64_t uses, std::size_t bytes) {
  if (bytes > limits_.buffer_bytes) {
    fail("the device is out of memory: it has no room for {}, since a buffer holds at most {}",
         format_bytes(bytes), format_bytes(limits_.buffer_bytes));
  }
  const BufferDescriptor descriptor{.uses = uses, .bytes = bytes};
  const auto attempt = [&] {
    Owned<Buffer> made = api().make_buffer(device(), &descriptor);
    if (first_failure.type == ErrorType::kOutOfMemory) {
      first_failure = {};
      made.reset();
    }
    check();
    return made;
  };
  if (Owned<Buffer> made = attempt()) return made;
  finish();  // Which frees what has been destroyed.
  return attempt();
}

Owned<Buffer> Connection::buffer(std::uint64_t uses, std::size_t bytes) {
  Owned<Buffer> made = try_buffer(uses, bytes);
  if (!made) fail("the device is out of memory: it has no room for {}", format_bytes(bytes));
  return made;
}

void Connection::destroy(Buffer* buffer) {
  if (fork_guard.is_forked()) return;
  const std::lock_guard lock(mutex_);
  api().destroy_buffer(buffer);
}

void Connection::submit(const std::function<void(Encoder*)>& encode) {
  const Owned<Encoder> encoder = api().make_encoder(device(), nullptr);
  check();
  encode(encoder.get());
  const Owned<Commands> commands = api().finish(encoder.get(), nullptr);
  const std::lock_guard lock(mutex_);
  check();
  Commands* const list = commands.get();
  submitted_.push_back(api().submit(queue_.get(), 1U, &list));
  if (submitted_.size() > kMostSubmissions) {
    api().poll(device(), 1U, &submitted_.front());
    submitted_.pop_front();
  }
  check();
}

void Connection::write(Buffer* to, std::span<const std::byte> from) {
  fork_guard.check();
  const std::lock_guard lock(mutex_);
  const std::size_t whole = from.size() / 4 * 4;  // WebGPU moves only whole words.
  if (whole < from.size()) {
    std::array<std::byte, 4> last{};
    std::ranges::copy(from.subspan(whole), last.begin());
    api().write(queue_.get(), to, whole, last.data(), last.size());
    bytes_written_ += kMemoryAlignment;
  }
  for (std::size_t at = 0; at < whole; at += kTransferBytes) {
    const std::size_t bytes = std::min(whole - at, kTransferBytes);
    api().write(queue_.get(), to, at, &from[at], bytes);
    // Each write holds a copy, until it has gone with the next submission and been done.
    bytes_written_ += bytes;
    if (bytes_written_ > 4 * kTransferBytes) {
      submit([](Encoder*) {});
      finish();
    }
  }
  check();
}

void Connection::read(Buffer* from, std::span<std::byte> to) {
  fork_guard.check();
  const auto on_mapped = [](Status status, Text, void* context, void*) {
    *static_cast<Status*>(context) = status;
  };
  const std::lock_guard lock(mutex_);
  if (!readable_) readable_ = buffer(kMapRead | kCopyTo, kTransferBytes);
  Buffer* const readable = readable_.get();
  for (std::size_t at = 0; at < to.size(); at += kTransferBytes) {
    const std::size_t bytes = std::min(to.size() - at, kTransferBytes);
    const std::size_t padded = round_up(bytes, std::size_t{4});
    submit([&](Encoder* encoder) { api().copy(encoder, from, at, readable, 0U, padded); });
    Status status = Status::kPending;
    api().map(readable, kMapRead, 0U, padded,
              Callback<Status, Text>{.function = on_mapped, .context = &status});
    while (status == Status::kPending) api().poll(device(), 1U, nullptr);
    submitted_.clear();
    bytes_written_ = 0;
    check();
    if (status != Status::kSuccess) fail("WebGPU cannot read the device's memory");
    std::memcpy(&to[at], api().mapped(readable, 0U, padded), bytes);
    api().unmap(readable);
  }
}

void Connection::finish() {
  const std::lock_guard lock(mutex_);
  if (is_lost_) return;
  api().poll(device(), 1U, nullptr);
  submitted_.clear();
  bytes_written_ = 0;
}

}  // namespace spool::gpu::wgpu
