#include "vm/capture.hpp"

#include <algorithm>

#include "vm/names.hpp"

namespace spool::vm {
namespace {

using tape::Opcode;

bool is_in_loop(const tape::Function& function, std::size_t offset) {
  return std::ranges::any_of(std::span(function.code).subspan(offset), [&](const auto& later) {
    return layout(later.opcode).target == tape::Target::kInstruction && later.target <= offset;
  });
}

bool are_same(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         std::equal(a.bytes(), a.bytes() + a.byte_size(), b.bytes());
}

}  // namespace

Capture::Capture(const tape::Program& program, std::size_t function)
    : program_(program), function_(program.functions[function]) {}

void Capture::want(const std::string& name) {
  std::vector<Holder> holders = find_holders(program_, function_, name);
  if (holders.empty() && !is_stored(program_, name)) {
    if (std::ranges::binary_search(tensor_names(program_), name))
      fail("{} is a value of another function than {}", quote(name),
           quote(function_.signature.name));
    fail("{}", why_not_held(program_, name, "result"));
  }
  // What a loop carries is first written before it, and ends as the loop's result.
  const Writers writers(function_);
  const std::size_t repeated = std::erase_if(holders, [&](const Holder& holder) {
    const std::vector<std::size_t>& offsets = writers.of(holder.place);
    return holder.place.index >= function_.signature.inputs.size() && !offsets.empty() &&
           is_in_loop(function_, offsets.front());
  });
  if (repeated > 0 && holders.empty()) {
    fail("{} has a value in each turn of a loop, and so cannot be a result; a breakpoint sees each",
         quote(name));
  }
  std::vector<std::optional<Tensor>> held(holders.size());
  wanted_.push_back({name, std::move(holders), std::move(held)});
}

std::vector<Tensor> Capture::take() const {
  std::vector<Tensor> values;
  values.reserve(wanted_.size());
  for (const Wanted& wanted : wanted_) values.push_back(wanted.value.value().clone());
  return values;
}

void Capture::before(const Moment& now) {
  if (now.depth() != 1) return;
  if (last_ == nullptr) begin(now);
  if (last_ != nullptr && last_->opcode == Opcode::kCall) note(now, last_->tensor_results);
  last_ = &now.instruction();
  if (last_->opcode == Opcode::kReturn) finish();
}

void Capture::after(const Moment& now) {
  if (now.depth() == 1) note(now, now.instruction().tensor_results);
}

void Capture::note(const Moment& now, std::span<const tape::Place> written) {
  for (Wanted& wanted : wanted_) {
    for (std::size_t i = 0; i < wanted.holders.size(); ++i) {
      const tape::Place place = wanted.holders[i].place;
      if (std::ranges::count(written, place) > 0) wanted.held[i] = now.read(place);
    }
  }
}

void Capture::begin(const Moment& now) {
  for (Wanted& wanted : wanted_) {
    if (wanted.holders.empty()) wanted.value = read_stored(now, wanted.name);
    for (std::size_t i = 0; i < wanted.holders.size(); ++i)
      wanted.held[i] = now.read(wanted.holders[i].place);
  }
}

void Capture::finish() {
  for (auto& [name, holders, held, value] : wanted_) {
    for (std::size_t i = 0; i < holders.size(); ++i) {
      const std::optional<Tensor>& one = held[i];
      if (!one) continue;
      Tensor restored = holders[i].restored(*one);
      if (value && !are_same(*value, restored))
        fail("several values that differ are called {}", quote(name));
      value = std::move(restored);
    }
    if (!value) fail("the tape holds {} only in a branch that this call did not take", quote(name));
  }
}

}  // namespace spool::vm
