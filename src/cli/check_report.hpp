// What `spool check` prints.
#pragma once

#include "cli/report.hpp"
#include "inspect/check/evidence.hpp"

namespace spool::cli {

/// Prints a line for each stage as it ends, under a heading for its function.
class StagePrinter {
 public:
  explicit StagePrinter(bool has_golden) : has_golden_(has_golden) {}

  void operator()(const check::Stage& stage);

 private:
  bool has_golden_;
  std::optional<std::string> function_;
};

/// Of a report that has a finding, in one line: "the pass 'simplify' changes the value 'y'".
std::string headline(const check::Report& report, const check::Settings& settings);

void print_verdict(const check::Report& report, const check::Settings& settings);
void print_evidence(const check::Evidence& evidence, const std::filesystem::path& folder);

Json check_json(const check::Report& report, const check::Settings& settings,
                const std::optional<check::Evidence>& evidence);

}  // namespace spool::cli
