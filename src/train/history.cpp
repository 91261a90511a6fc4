#include "train/history.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text.hpp"

namespace spool::train {
namespace {

void write_text(const std::filesystem::path& path, const std::string& text) {
  write_file(path, std::as_bytes(std::span(text)));
}

std::string cell(std::optional<double> number) {
  return number ? fmt::format("{:.7g}", *number) : "";
}

struct Series {
  std::string name;
  std::string colour;
  std::vector<std::pair<double, double>> points{};
  bool has_marks = false;
};

/// The range of an axis, between round numbers.
struct Scale {
  Scale(double least, double most, double smallest_step) {
    const double span = most > least ? most - least : std::max(std::abs(most), 1.0) / 10;
    const double rough = std::max(span / 6, smallest_step);
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    step = unit * (rough <= unit ? 1 : rough <= 2 * unit ? 2 : rough <= 5 * unit ? 5 : 10);
    low = std::floor(least / step) * step;
    ticks = static_cast<int>(std::clamp(std::ceil((most - low) / step), 1.0, 12.0));
  }

  double tick(int number) const { return low + step * number; }
  /// From 0 to 1.
  double operator()(double value) const { return (value - low) / (step * ticks); }

  double low;
  double step;
  int ticks;
};

constexpr int kPanelWidth = 520;
constexpr int kHeight = 360;
constexpr double kLeft = 80;
constexpr double kRight = kPanelWidth - 28;
constexpr double kTop = 52;
constexpr double kBottom = kHeight - 52;

std::string text_at(double x, double y, std::string_view anchor, std::string_view words,
                    std::string_view style = R"(fill="#555")") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" {}>{}</text>)"
                     "\n",
                     x, y, anchor, style, words);
}

std::string line(double x1, double y1, double x2, double y2,
                 std::string_view style = R"(stroke="#e6e6e6")") {
  return fmt::format(R"(<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}" {}/>)"
                     "\n",
                     x1, y1, x2, y2, style);
}

/// Curves over the steps, with a mark at the step of the best epoch.
std::string panel(std::string_view title, const std::vector<Series>& curves, const Scale& steps,
                  std::optional<double> best) {
  std::vector<double> values;
  for (const Series& curve : curves) {
    for (const auto& point : curve.points) values.push_back(point.second);
  }
  if (values.empty()) values.push_back(0);
  const Scale heights(std::ranges::min(values), std::ranges::max(values), 1e-30);
  const auto x = [&](double step) { return std::lerp(kLeft, kRight, steps(step)); };
  const auto y = [&](double value) { return std::lerp(kBottom, kTop, heights(value)); };

  std::string svg = text_at(kLeft, 30, "start", title, R"(font-size="15" font-weight="bold")");
  for (int i = 0; i <= heights.ticks; ++i) {
    const double at = y(heights.tick(i));
    svg += line(kLeft, at, kRight, at);
    svg += text_at(kLeft - 8, at + 4, "end", fmt::format("{:.6g}", heights.tick(i)));
  }
  for (int i = 0; i <= steps.ticks; ++i) {
    svg += line(x(steps.tick(i)), kBottom, x(steps.tick(i)), kBottom + 5, R"(stroke="#999")");
    svg += text_at(x(steps.tick(i)), kBottom + 20, "middle", fmt::format("{:.0f}", steps.tick(i)));
  }
  svg += text_at((kLeft + kRight) / 2, kHeight - 12, "middle", "step");
  if (best) {
    svg += line(x(*best), kTop, x(*best), kBottom, R"(stroke="#999" stroke-dasharray="4 4")");
    svg += text_at(x(*best), kTop - 5, "middle", "best");
  }

  double legend = kRight;
  for (const auto& [name, colour, points, has_marks] : curves) {
    if (points.empty()) continue;
    svg += text_at(legend, 30, "end", name, fmt::format(R"(fill="{}" font-weight="bold")", colour));
    legend -= 76;
    const auto place = [&](const auto& point) {
      return fmt::format("{:.1f},{:.1f}", x(point.first), y(point.second));
    };
    svg += fmt::format(R"(<polyline fill="none" stroke="{}" stroke-width="1.8" points="{}"/>)"
                       "\n",
                       colour, join(points, place, " "));
    constexpr std::size_t kMostMarks = 40;
    if (points.size() > (has_marks ? kMostMarks : 1)) continue;
    for (const auto& [step, value] : points) {
      svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.2" fill="{}"/>)"
                         "\n",
                         x(step), y(value), colour);
    }
  }
  return svg;
}

}  // namespace

void write_log(const std::filesystem::path& path, const History& history) {
  std::string text = "epoch,step,learning_rate,loss,validation_loss,validation_accuracy\n";
  for (const Epoch& epoch : history.epochs) {
    const auto& held_out = epoch.validation;
    text += fmt::format("{},{},{},{},{},{}\n", epoch.number, epoch.step, cell(epoch.learning_rate),
                        cell(epoch.loss), held_out ? cell(held_out->loss) : "",
                        held_out ? cell(held_out->accuracy) : "");
  }
  write_text(path, text);
}

void check_plot_path(const std::filesystem::path& path) {
  if (path.extension() != ".svg" && path.extension() != ".SVG")
    fail("the picture of the curves is SVG, so {} must end with .svg", quote(path.string()));
}

void write_plot(const std::filesystem::path& path, const History& history) {
  Series training{"training", "#0072b2"};
  Series validation{"validation", "#d55e00", {}, true};
  Series accuracy = validation;
  std::vector<double> steps;
  std::optional<double> best;
  for (const auto& [step, loss] : history.curve)
    training.points.emplace_back(steps.emplace_back(step), loss);
  for (const Epoch& epoch : history.epochs) {
    const double step = steps.emplace_back(epoch.step);
    if (epoch.number == history.best_epoch) best = step;
    if (!epoch.validation) continue;
    validation.points.emplace_back(step, epoch.validation->loss);
    if (epoch.validation->accuracy)
      accuracy.points.emplace_back(step, 100 * *epoch.validation->accuracy);
  }
  if (steps.empty()) steps.push_back(0);

  const Scale along(std::ranges::min(steps), std::ranges::max(steps), 1);
  std::string panels = panel("Loss", {validation, training}, along, best);
  if (!accuracy.points.empty()) {
    panels += fmt::format("<g transform=\"translate({})\">\n{}</g>\n", kPanelWidth,
                          panel("Accuracy, %", {accuracy}, along, best));
  }
  write_text(path,
             fmt::format(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" )"
                         R"(viewBox="0 0 {0} {1}" font-family="sans-serif" font-size="12">)"
                         "\n<rect width=\"{0}\" height=\"{1}\" fill=\"white\"/>\n{2}</svg>\n",
                         kPanelWidth * (accuracy.points.empty() ? 1 : 2), kHeight, panels));
}

}  // namespace spool::train
