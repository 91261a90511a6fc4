#include "core/scalar.hpp"
#include "files.hpp"
#include "support/refusal.hpp"
#include "support/tensors.hpp"

namespace spool::testing::files {
namespace {

using ::testing::ElementsAre;

TEST(Idx, IsBigEndianAndMayBeGzippedInPieces) {
  const Bytes plain = idx({1, 2}, "\x01\x02\xff\xfe", 0x0b);
  for (const Bytes& bytes :
       {plain, gzip(plain), gzip(plain.substr(0, 5)) + gzip(plain.substr(5))}) {
    const Tensor tensor = File("a.idx", bytes).read();
    EXPECT_EQ(to_string(tensor), "i16[1, 2]");
    EXPECT_THAT(doubles_of(tensor), ElementsAre(258, -2));
  }
  EXPECT_EQ(File("a.idx", idx({}, big(0xbfc00000, 4), 0x0d)).read().item<float>(), -1.5F);
}

TEST(Idx, FashionMnistHasTenThousandTestImagesInEqualClasses) {
  const std::filesystem::path folder = "/usr/share/datasets/fashion-mnist";
  if (!exists(folder)) GTEST_SKIP() << "dataset-fashion-mnist is not installed";
  EXPECT_EQ(to_string(read_idx(folder / "t10k-images-idx3-ubyte.gz")), "u8[10000, 28, 28]");
  const Tensor labels = read_idx(folder / "t10k-labels-idx1-ubyte.gz");
  for (int label = 0; label < 10; ++label) {
    EXPECT_EQ(std::ranges::count(labels.values<std::uint8_t>(), label), 1000);
  }
}

TEST(Npy, TurnsFortranOrderRound) {
  const Bytes elements = big(0x000100040002, 6) + big(0x000500030006, 6);
  const Tensor tensor = File("a.npy", npy("2, 1, 3", elements, ">i2", true)).read();
  EXPECT_THAT(doubles_of(tensor), ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST(Safetensors, ReadWhatTheirLibraryWrote) {
  // The bytes that safetensors 0.8 gives for these arrays.
  const File file(
      "a.safetensors",
      safetensors_with(R"({"__metadata__":{"k":"v"},)"
                       R"("e":{"dtype":"F32","shape":[0,2],"data_offsets":[0,0]},)"
                       R"("s":{"dtype":"F32","shape":[],"data_offsets":[0,4]},)"
                       R"("a":{"dtype":"I16","shape":[3],"data_offsets":[4,10]}}     )") +
          big(0x0000c03f, 4) + big(0x0100feff0300, 6));
  NamedTensors found = read_safetensors(file.path());
  EXPECT_EQ(to_string(found.get("e")), "f32[0, 2]");
  EXPECT_EQ(found.get("s").item<float>(), 1.5F);
  found.back().tensor.mutable_values<std::int16_t>()[2] += 1;  // It is no part of the file.
  EXPECT_THAT(doubles_of(found.get("a")), ElementsAre(1, -2, 4));
}

TEST(Safetensors, NeedNoAlignment) {
  for (std::size_t padding = 0; padding < 8; ++padding) {
    const File file("a.safetensors", safetensors("", little(0xc004000000000000, 8), "F64",
                                                 "{}" + Bytes(padding, ' ')));
    EXPECT_EQ(file.read().item<double>(), -2.5);
  }
}

TEST(Safetensors, KeepEveryType) {
  const ScratchDirectory folder;
  NamedTensors tensors{{"empty", Tensor()}};
  const Tensor numbers = tensor_of<int>({0, 1, 2, 3, 4, 5}, {3, 2});
  for (std::size_t i = 0; i < kDTypes.size(); ++i)
    tensors.push_back({std::string(kDTypes[i].name), convert(numbers, static_cast<DType>(i))});
  write_safetensors(folder / "a.safetensors", tensors, {{"key", "value"}});
  const NamedTensors found = read_safetensors(folder / "a.safetensors");
  EXPECT_EQ(found.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    const DTypeInfo& type = info(tensor.dtype());
    const bool widens = is_integer(tensor.dtype()) && type.bits < 8;
    const Tensor expected = widens ? convert(tensor, *find_dtype(type.kind, 1)) : tensor;
    EXPECT_TRUE(has_same_bits(found.get(name), expected)) << name;
  }
  EXPECT_REFUSED(write_safetensors(folder / "b", {{"x", {}}, {"x", {}}}), "'x' is taken");
  EXPECT_REFUSED(write_safetensors(folder / "b", {{"\xff", {}}}), "UTF-8");
}

TEST(DataFiles, CutAtAnyByteAreRefused) {
  const Bytes array = npy("3,", "abc");
  const std::pair<std::string, Bytes> wholes[] = {
      {"a.npy", array},
      {"a.npz", zip({{"x.npy", array, true}})},
      {"a.safetensors", safetensors("3", "abc")},
      {"a.idx", idx({3}, "abc")},
      {"a.idx", gzip(idx({3}, "abc"))},
      {"a.png", png(3, 1, blank(1) + "abc")},
  };
  for (const auto& whole : wholes) {
    const std::string& name = whole.first;
    EXPECT_THAT(doubles_of(File(name, whole.second).read()), ElementsAre('a', 'b', 'c')) << name;
    // Nothing needs the checksum of a PNG's last chunk.
    for (std::size_t size = 0; size < whole.second.size() - (name == "a.png" ? 4 : 0); ++size) {
      const File file(name, whole.second.substr(0, size));
      EXPECT_REFUSED(file.read(), size > 8 ? "cut short" : name) << name << " at " << size;
    }
  }
}

Bytes flipped(Bytes bytes, std::size_t from_end) {
  bytes[bytes.size() - from_end] ^= 1;
  return bytes;
}

TEST(DataFiles, ThatAreMalformedAreRefusedWithTheCause) {
  const Bytes large = npy("1048576,", blank(1 << 20));
  const struct {
    std::string name;
    Bytes bytes;
    std::string cause;
  } rows[] = {
      {"a.npy", npy_with("{'shape': ()}"), "lacks one of"},
      {"a.npy", npy_with("{'size': 1}"), "unknown key 'size'"},
      {"a.npy", npy_with("{'descr"), "malformed"},
      {"a.npy", npy_with("{'descr': " + times(9999, "[")), "records"},
      {"a.npy", npy(times(9999, "("), ""), "malformed"},
      {"a.npy", npy("99999999999999999999,", ""), "malformed"},
      {"a.npy", npy("-1,", ""), "negative"},
      {"a.npy", npy("4294967296, 4294967296", ""), "too many elements"},
      {"a.npy", npy("0, 4294967296, 4294967296", "", "<f4", true), "too many elements"},
      {"a.npy", npy("1000000000000,", "a"), "cut short"},
      {"a.npy", npy(times(13, "1,"), "a"), "13 axes, and max_rank is 12"},
      {"a.npy", npy("1,", "\x80\x04N.", "|O"), "Python objects"},
      {"a.npy", npy("1,", "a", "|S1"), "text is not supported"},
      {"a.npy", npy("1,", "a", ""), "type '' is not"},
      {"a.npy", npy("1,", "a", "xu1"), "type 'xu1' is not"},
      {"a.npy", npy("1,", "abc", "<i3"), "type '<i3' is not"},
      {"a.npz", zip({{"notes.txt", "a"}}), "but a zip archive"},
      {"a.npz", zip({{"x.npy", "abc"}}), "array 'x': it is not a NumPy array"},
      {"a.npz", zip({{"x.npy", large, true, 200}}), "the data is damaged"},
      {"a.npz", zip({{"x.npy", large, false, 0, 1000}}), "more bytes than it has"},
      {"a.npz", zip({{"x.npy", "abc", false, 1 << 30}}), "more bytes than it has"},
      {"a.npz", zip(std::vector<Member>(3, {"x.npy", "abc", true, 0xfffffff0})),
       "max_decompressed"},
      {"a.safetensors", safetensors_with("[]"), "not a JSON object"},
      {"a.safetensors", safetensors_with(R"({"x":[]})"), "'dtype' is missing"},
      {"a.safetensors", safetensors("1", "a", "U8", times(99999, "[") + times(99999, "]")),
       "max_nesting"},
      {"a.safetensors", safetensors("1e3", "a"), "not a list of sizes"},
      {"a.safetensors", safetensors("9223372036854775808", "a"), "not a list of sizes"},
      {"a.safetensors", safetensors("4294967296, 4294967296", ""), "too many elements"},
      {"a.safetensors", safetensors(times(12, "1,") + "1", "a"), "13 axes, and max_rank is 12"},
      {"a.safetensors", safetensors("1", "a", "F4"), "too long"},
      {"a.safetensors", safetensors("4", "abc", "F6_E2M3"), "'F6_E2M3' is not supported"},
      {"a.idx", idx({}, "a", 0x0a), "not an IDX file"},
      {"a.idx", idx({}, "ab"), "too long"},
      {"a.idx", idx({0xffffffff, 0xffffffff}, ""), "too many elements"},
      {"a.idx", idx(std::vector<std::uint32_t>(255, 1), "a"), "255 axes, and max_rank is 12"},
      {"a.idx", flipped(gzip(idx({}, "a")), 8), "damaged"},
      {"a.png", png(0, 1, blank(1)), "header"},
      {"a.png", png(15000, 15000, blank(1)), "the limit is 134217728"},
      {"a.png", png(9, 9, blank(9)), "damaged"},
      {"a.png", png(1, 1, blank(1 << 22)), "far more data than its pixels need"},
      {"a.png", flipped(png(1, 1, blank(2)), 13), "checksum of 'IDAT'"},
      {"a.jpg", jpeg_with(0xc4, blank(1) + Bytes(16, '\xff')), "4080 codes"},
      {"a.jpg", jpeg_with(0xda, "", 257), "more than 256 scans"},
      {"a.jpg", "\xff\xd8\xff\xe1" + blank(9), "cut short"},
      {"a.csv", "a,b\n1," + blank(1) + "2\n", "row 2 has a NUL"},
      {"a.csv", "\xff\xfe" + little('a', 2) + little(0xd800, 2), "UTF-16LE"},
      {"a.csv", "a,b\n1,\xc3\xa9\n2,\xe9\n", "row 3 is not in UTF-8"},
      {"a.csv", "a,b\n1,2\n3,\"4\n", "a quote is not closed"},
      {"a.csv", "a,b\n1,2\n3,4\n5\n", "row 4, column 'b'"},
      {"a.csv", "a,b\n1,1e999\n", "beyond the range"},
      {"a.csv", zip({{"xl/workbook.xml", "a"}}), "a workbook"},
      {"a.csv", zip({{"a.csv", "a"}}), "not a table, but a zip archive"},
  };
  for (const auto& row : rows) {
    const File file(row.name, row.bytes);
    EXPECT_REFUSED(file.read(), row.cause) << row.name;
    EXPECT_REFUSED(file.read(), file.path().string()) << row.cause;
  }
}

TEST(DataFiles, OfAnotherKindAreNamed) {
  const std::pair<Bytes, std::string> others[] = {
      {"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
       "a Git LFS pointer"},
      {"\n<!DOCTYPE html>\n<html><body>404</body></html>\n", "an HTML page"},
      {zip({{"model/data.pkl", "\x80\x02}."}, {"model/version", "3"}}), "a PyTorch pickle"},
      {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.",
       "a PyTorch pickle"},
      {"\x80\x04K\x01.", "a Python pickle"},
  };
  for (const std::string name :
       {"a.npy", "a.npz", "a.safetensors", "a.idx", "a.png", "a.csv", "a.pt"}) {
    for (const auto& other : others) {
      const File file(name, other.first);
      EXPECT_REFUSED(file.read(), other.second) << name;
      if (name == "a.png") continue;
      EXPECT_REFUSED(file.open(), other.second) << name;
    }
  }
}

TEST(DataFiles, OfTextAreNotTakenForArchives) {
  const Bytes table = "a,label\n1," + Bytes(246, ' ') + "mustard\n";
  ASSERT_EQ(table.find("ustar"), 257U);  // Where tar has its mark.
  EXPECT_THAT(File("a.csv", table).open({-1, 1})->preparation().classes, ElementsAre("mustard"));
}

}  // namespace
}  // namespace spool::testing::files
