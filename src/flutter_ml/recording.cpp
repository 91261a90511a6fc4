#include "flutter_ml/recording.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace spool::flutter_ml {
namespace {

using Json = nlohmann::json;

/// In the order of `Recorded::Kind`.
constexpr std::array<std::string_view, 5> kCalls{"load", "init_random", "run", "retrieve", "free"};
/// These change no tensor.
constexpr std::array<std::string_view, 4> kIdleCalls{"create", "destroy", "names", "add_pointers"};
constexpr std::string_view kEnding = ",\n{\"call\":\"destroy\"}\n]\n";

/// JSON has no number for NaN or the infinities, and many readers take -0 for the integer.
std::string write_real(float value) {
  if (std::isnan(value)) return R"("nan")";
  if (std::isinf(value)) return value > 0 ? R"("inf")" : R"("-inf")";
  return value == 0 && std::signbit(value) ? "-0.0" : fmt::format("{}", value);
}

std::string write_text(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

float read_real(const Json& value) {
  if (value.is_number()) return value.get<float>();
  if (value == "nan") return NAN;
  if (value == "inf" || value == "-inf") return value == "inf" ? INFINITY : -INFINITY;
  fail("a JSON {} stands where a number must", value.type_name());
}

std::int32_t read_integer(const Json& value, std::int32_t least, std::string_view what) {
  if (!value.is_number_integer() || value.get<double>() < least || value.get<double>() > INT32_MAX)
    fail("{} must be a whole number from {} to {}", what, least, INT32_MAX);
  return value.get<std::int32_t>();
}

const Json& member(const Json& call, const char* key, Json::value_t type = Json::value_t::null) {
  const auto found = call.find(key);
  if (found == call.end()) fail("it has no \"{}\"", key);
  if (type != Json::value_t::null && found->type() != type)
    fail("its \"{}\" must be a JSON {}", key, Json(type).type_name());
  return *found;
}

const std::string& text_member(const Json& call, const char* key) {
  return member(call, key, Json::value_t::string).get_ref<const std::string&>();
}

Tensor read_tensor(const Json& call) {
  Shape shape;
  for (const Json& size : member(call, "shape", Json::value_t::array))
    shape.push_back(read_integer(size, 0, "a size"));
  const Json& data = member(call, "data", Json::value_t::array);
  if (std::ssize(data) != element_count(shape))
    fail("{} numbers do not fill the shape {}", data.size(), shape);
  Tensor tensor = Tensor::uninitialized(DType::kF32, shape);
  std::transform(data.begin(), data.end(), tensor.mutable_values<float>().begin(), read_real);
  return tensor;
}

std::vector<std::byte> read_hex(std::string_view text) {
  std::vector<std::byte> bytes;
  for (std::size_t at = 0; at < text.size(); at += 2) {
    const std::string_view digits = text.substr(at, 2);
    std::uint8_t value = 0;
    if (std::from_chars(digits.begin(), digits.end(), value, 16).ptr - digits.begin() != 2)
      fail("{} is not a byte in hexadecimal", quote(digits));
    bytes.push_back(std::byte{value});
  }
  return bytes;
}

void read_call(const Json& call, const std::function<void(const Recorded&)>& visit) {
  const std::string& name = text_member(call, "call");
  if (std::ranges::count(kIdleCalls, name) > 0) return;
  const auto* known = std::ranges::find(kCalls, name);
  if (known == kCalls.end()) fail("there is no call {}", quote(name));
  Recorded recorded{static_cast<Recorded::Kind>(known - kCalls.begin())};
  std::vector<std::byte> tape;
  if (recorded.kind == Recorded::Kind::kRun) {
    recorded.tape = tape = read_hex(text_member(call, "tape"));
    if (call.contains("refused")) recorded.refusal = text_member(call, "refused");
  } else {
    recorded.name = text_member(call, "name");
  }
  if (recorded.kind == Recorded::Kind::kLoad) recorded.tensor = read_tensor(call);
  if (recorded.kind == Recorded::Kind::kRandom) {
    recorded.scale = read_real(member(call, "scale"));
    recorded.seed = read_integer(member(call, "seed"), INT32_MIN, "the seed");
  }
  visit(recorded);
}

}  // namespace

bool looks_like_recording(std::span<const std::byte> bytes) {
  std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && text[first] == '[';
}

void read_recording(std::span<const std::byte> bytes,
                    const std::function<void(const Recorded&)>& visit) {
  std::size_t number = 0;
  const auto on_event = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    using enum Json::parse_event_t;
    if (event == array_start)
      check_limit(Limit::kNesting, static_cast<std::uint64_t>(depth) + 1, "the recording");
    // At the end of each, the parser would look through all that stands beside it.
    if (event == object_start && depth > 1) fail("call {}: it holds a JSON object", number + 1);
    if (depth != 1 || event == object_start) return true;
    poll_cancel();
    with_context(fmt::format("call {}", ++number), [&] {
      if (event != object_end) fail("it is not a JSON object");
      read_call(parsed, visit);
    });
    return false;
  };
  const auto* text = reinterpret_cast<const char*>(bytes.data());
  try {
    std::ignore = Json::parse(text, text + bytes.size(), on_event);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // It begins with the library's own code.
    fail("it is not JSON: {}", printable(message.substr(message.find(' ') + 1)));
  }
}

Recorder::Recorder(const std::filesystem::path& path, bool debug)
    : path_(path), file_(std::fopen(path.c_str(), "wbe"), std::fclose) {
  append(fmt::format("[\n{{\"call\":\"create\",\"debug\":{}}}", debug));
}

void Recorder::add(const Recorded& call) {
  std::string text =
      fmt::format(",\n{{\"call\":\"{}\"", kCalls[static_cast<std::size_t>(call.kind)]);
  if (call.kind == Recorded::Kind::kRun) {
    const auto hex = [](std::byte each) {
      return fmt::format("{:02x}", std::to_integer<int>(each));
    };
    text += fmt::format(R"(,"tape":"{}")", join(call.tape, hex, ""));
    if (!call.refusal.empty()) text += R"(,"refused":)" + write_text(call.refusal);
  } else {
    text += R"(,"name":)" + write_text(call.name);
  }
  if (call.kind == Recorded::Kind::kLoad) {
    const auto size = [](std::int64_t each) { return std::to_string(each); };
    text += fmt::format(R"(,"shape":[{}],"data":[{}])", join(call.tensor.shape(), size, ","),
                        join(call.tensor.values<float>(), write_real, ","));
  }
  if (call.kind == Recorded::Kind::kRandom)
    text += fmt::format(R"(,"scale":{},"seed":{})", write_real(call.scale), call.seed);
  if (call.kind == Recorded::Kind::kRetrieve)
    text += fmt::format(R"(,"count":{})", call.tensor.count());
  append(text + "}");
}

void Recorder::append(const std::string& text) {
  const std::string whole = text + std::string(kEnding);
  if (file_ == nullptr || std::fwrite(whole.data(), whole.size(), 1, file_.get()) != 1 ||
      std::fflush(file_.get()) != 0 || std::fseek(file_.get(), -std::ssize(kEnding), SEEK_CUR) != 0)
    fail("cannot record to {}: {}", quote(path_.string()), std::generic_category().message(errno));
}

}  // namespace spool::flutter_ml
