#include "core/cancel.hpp"

#include <spool/error.hpp>

#include <utility>

namespace spool {
namespace {

thread_local CancelScope* innermost_scope = nullptr;

}  // namespace

CancelScope::CancelScope() : outer_(std::exchange(innermost_scope, this)) {}
CancelScope::~CancelScope() { innermost_scope = outer_; }

void CancelScope::poll_from(CancelScope* scope) {
  for (; scope != nullptr; scope = scope->outer_) {
    if (scope->is_cancelled()) throw Cancelled();
  }
}

void poll_cancel() { CancelScope::poll_from(innermost_scope); }

CancelShield::CancelShield() : hidden_(std::exchange(innermost_scope, nullptr)) {}
CancelShield::~CancelShield() { innermost_scope = hidden_; }

void CancelShield::poll() const { CancelScope::poll_from(hidden_); }

}  // namespace spool
