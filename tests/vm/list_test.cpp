#include "vm/list.hpp"

#include <gmock/gmock.h>

#include "support/refusal.hpp"

namespace spool::vm {
namespace {

using ::testing::ElementsAre;

/// Told apart by its size.
DeviceTensor tensor(std::int64_t size) { return {DType::kF32, {size}, nullptr}; }

Ints sizes_in(const List& list) {
  Ints sizes;
  for (const DeviceTensor& item : list.items()) sizes.push_back(item.shape[0]);
  return sizes;
}

TEST(List, NoChangeIsSeenThroughAnotherList) {
  const List start = List().with(tensor(1), 0).with(tensor(2), 1);
  const List appended = start.with(tensor(3), INT64_MAX);
  const List forked = start.with(tensor(4), 2);
  const List inserted = appended.with(tensor(5), -1);
  const List erased = appended.without(0);
  EXPECT_THAT(sizes_in(start), ElementsAre(1, 2));
  EXPECT_THAT(sizes_in(appended), ElementsAre(1, 2, 3));
  EXPECT_THAT(sizes_in(forked), ElementsAre(1, 2, 4));
  EXPECT_THAT(sizes_in(inserted), ElementsAre(1, 2, 5, 3));
  EXPECT_THAT(sizes_in(erased), ElementsAre(2, 3));
  EXPECT_EQ(start.at(-1).shape[0], 2);
}

TEST(List, RefusesAPositionOutOfRange) {
  const List list({tensor(1), tensor(2)});
  EXPECT_REFUSED(list.at(2), "position 2 is out of range for a list of 2");
  EXPECT_REFUSED(list.at(INT64_MAX), "out of range");
  EXPECT_REFUSED(list.without(-3), "position -3");
  EXPECT_REFUSED(list.with(tensor(3), 3), "position 3");
  EXPECT_REFUSED(List().at(0), "a list of 0");
}

}  // namespace
}  // namespace spool::vm
