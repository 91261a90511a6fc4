#include "core/foreign.hpp"

#include <algorithm>
#include <cctype>
#include <string>

#include "core/error.hpp"

namespace spool {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kPyTorch =
    "a PyTorch pickle, which Spool never opens; export the model with `torch.onnx.export`, or "
    "tensors with `safetensors.torch.save_file`";

struct Magic {
  std::size_t offset;
  std::string_view bytes;
  std::string_view kind;
};

/// The first that matches counts.
constexpr Magic kMagics[] = {
    {0, "version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to get the file"},
    {0, "SPOOLTAP", "a tape"},
    {2, "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", kPyTorch},  // Before version 1.6.
    {0, "\x93NUMPY", "a NumPy array"},
    {4, "ORTM", "a model in ONNX Runtime's own format; give the .onnx file that it was made from"},
    {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
    {0, "GGUF", "a GGUF file; export the model to ONNX"},
    {0, "\x89HDF", "an HDF5 file, as Keras writes; export the model to ONNX"},
    {0, "\x89PNG", "a PNG image"},
    {0, "\xff\xd8\xff", "a JPEG image"},
    {0, "\x1f\x8b", "a gzip file; decompress it first"},
    {257, "ustar", "a tar archive; unpack it first"},
    {4, "\0\0\0\0{\""sv, "a safetensors file, which holds only tensors"},
};

std::string_view identify_zip(std::string_view bytes) {
  // The first member's name follows its header of 30 bytes. All the names are listed at the end.
  constexpr std::size_t kNear = 1 << 16;
  const auto names = [&](std::string_view ending) {
    return bytes.substr(0, 512).find(ending) != std::string_view::npos ||
           bytes.substr(bytes.size() - std::min(bytes.size(), kNear)).find(ending) !=
               std::string_view::npos;
  };
  if (names("/data.pkl")) return kPyTorch;
  return names(".npy") ? "an npz archive of NumPy arrays" : "a zip archive; unpack it first";
}

bool is_web_page(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  std::string start(bytes.substr(0, 1024));
  std::ranges::transform(start, start.begin(), [](unsigned char c) { return std::tolower(c); });
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  const auto has = [&](const char* tag) { return start.find(tag) != std::string::npos; };
  return first != std::string::npos && start[first] == '<' &&
         (has("<!doctype html") || has("<html") || has("<head") || has("<body"));
}

}  // namespace

std::optional<std::string_view> identify_file(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  for (const auto& [offset, magic, kind] : kMagics) {
    if (offset < text.size() && text.substr(offset).starts_with(magic)) return kind;
  }
  if (text.starts_with("PK\x03\x04")) return identify_zip(text);
  if (is_web_page(text)) return "an HTML page; download the file itself, not the page about it";
  if (text.size() > 2 && text[0] == '\x80' && text[1] >= 2 && text[1] <= 5 && text.back() == '.')
    return "a Python pickle, which Spool never opens; export what it holds from Python";
  return std::nullopt;
}

void refuse_foreign(std::span<const std::byte> bytes, std::string_view wanted) {
  if (bytes.empty()) fail("it is empty");
  if (const std::optional<std::string_view> kind = identify_file(bytes))
    fail("it is not {}, but {}", wanted, *kind);
  fail("it is not {}", wanted);
}

}  // namespace spool
