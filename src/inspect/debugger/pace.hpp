#pragma once

#include "inspect/debugger/outline.hpp"

namespace spool::debugger {

/// How far a call is to go, if nothing else stops it.
class Pace {
 public:
  enum class Unit : std::uint8_t {
    kInstruction,  ///< Until one has run; or for a call or a return, until the frame has changed.
    kNode,         ///< Until one has been computed. Without nodes, an instruction. Over calls.
    kFunction,     ///< Until it has returned.
    kCall,         ///< To the end.
  };

  /// `depth` is that of the frame to step in.
  explicit Pace(Unit unit = Unit::kCall, std::size_t depth = 0, std::int64_t count = 1)
      : unit_(unit), depth_(depth), left_(count) {}

  Unit unit() const { return unit_; }

  /// To be asked once at each moment.
  bool ends_at(const vm::Moment& now, bool has_changed_frame, const Outline& outline) {
    if (!completes_unit(now, has_changed_frame, outline)) return false;
    return --left_ == 0;
  }

 private:
  bool completes_unit(const vm::Moment& now, bool has_changed_frame, const Outline& outline) {
    const bool has_stepped = now.has_run() || has_changed_frame;
    if (unit_ == Unit::kInstruction) return has_stepped;
    if (unit_ == Unit::kFunction) return now.depth() < depth_;
    if (unit_ == Unit::kCall || now.depth() > depth_) return false;
    depth_ = now.depth();  // Once its function has returned, the caller's next call is not entered.
    const std::size_t function = now.frame().function;
    if (outline.launches(function).empty()) return has_stepped;
    return now.has_run() && !outline.nodes_ended_at(function, now.offset()).empty();
  }

  Unit unit_;
  std::size_t depth_;
  std::int64_t left_;
};

}  // namespace spool::debugger
