#include "onnx/model_breakpoints.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::onnx {
namespace {

/// Lives while this thread is in a callback.
struct Inside {
  explicit Inside(const ModelBreakpoints* whose)
      : owner(whose), outer(std::exchange(innermost, this)) {}
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { innermost = outer; }

  static inline thread_local const Inside* innermost = nullptr;

  const ModelBreakpoints* owner;
  const Inside* outer;
};

bool can_keep(const Source& source, const Model& model, CompileOptions options,
              const std::string& where) {
  options.keep = {where};
  try {
    source.import(model, options);
    return true;
  } catch (const NeedsBinding&) {
    throw;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void ModelBreakpoints::add(const std::string& where, Session::Breakpoint breakpoint) {
  const auto shared = std::make_shared<Session::Breakpoint>(std::move(breakpoint));
  all_.push_back({where, [this, shared](const Stop& stop) {
                    const Inside inside(this);
                    (*shared)(stop);
                  }});
}

bool ModelBreakpoints::remove(const std::string& where) {
  const std::size_t count =
      std::erase_if(all_, [&](const Entry& each) { return where.empty() || each.where == where; });
  if (count == 0 && !where.empty()) fail("no breakpoint was set at {}", quote(where));
  return count > 0;
}

std::vector<std::string> ModelBreakpoints::values(const Source& source, const Model& model,
                                                  const CompileOptions& options) {
  std::vector<std::string> names;
  for (auto& [where, breakpoint, is_value] : all_) {
    if (!is_value) is_value = can_keep(source, model, options, where);
    if (*is_value) names.push_back(where);
  }
  return names;
}

void ModelBreakpoints::set_in(Session& session) const {
  for (const Entry& each : all_) session.break_at(each.where, each.breakpoint);
}

void ModelBreakpoints::set_newest_in(Session& session) const {
  session.break_at(all_.back().where, all_.back().breakpoint);
}

void ModelBreakpoints::check_not_inside() const {
  for (const Inside* inside = Inside::innermost; inside != nullptr; inside = inside->outer) {
    if (inside->owner == this) fail("a breakpoint cannot use the session that called it");
  }
}

}  // namespace spool::onnx
