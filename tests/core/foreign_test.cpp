#include "core/foreign.hpp"

#include "support/refusal.hpp"

namespace spool::testing {
namespace {

TEST(Foreign, NamesWhatWasGivenInsteadAndSurvivesAnyPrefix) {
  using namespace std::string_literals;
  const std::string zip = "PK\x03\x04"s + std::string(26, '\0');
  const std::pair<std::string, const char*> rows[] = {
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "a Git LFS pointer"},
      {"\xef\xbb\xbf\n <!DOCTYPE html><title>Not found</title>", "an HTML page"},
      {"<!-- a comment -->\n<HTML>", "an HTML page"},
      {zip + "model/data.pkl", "a PyTorch pickle"},
      {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", "a PyTorch pickle"},
      {"\x80\x04\x4b\x01.", "a Python pickle"},
      {zip + "x.npy", "an npz archive"},
      {zip + "readme.txt", "a zip archive"},
      {"\x08\0\0\0\0\0\0\0{\"a\":{}}"s, "a safetensors file"},
  };
  for (const auto& [text, kind] : rows) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(text));
    EXPECT_REFUSED(refuse_foreign(bytes, "a tape"), "it is not a tape, but "s + kind);
    for (std::size_t size = 1; size < bytes.size(); ++size)
      EXPECT_REFUSED(refuse_foreign(bytes.first(size), "a tape"), "it is not a tape");
  }
  EXPECT_FALSE(identify_file(std::as_bytes(std::span("<svg></svg>"))));
}

}  // namespace
}  // namespace spool::testing
