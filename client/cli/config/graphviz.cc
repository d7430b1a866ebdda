#include "client/cli/config/graphviz.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/cli/process/spawn.h"
#include "proto/base/status_macros.h"
#include "proto/base/unique_fd.h"

namespace npulink::cli {
namespace {

constexpr double kPointsPerInch = 72;

// Graphviz reads escapes and entities in a label, and XML forbids two more characters than UTF-8.
std::string DotLabel(absl::string_view text) {
  return absl::StrReplaceAll(
      text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}, {"\ufffe", "?"}, {"\uffff", "?"}});
}

std::string DotPoint(Point point) { return absl::StrFormat("%.1f,%.1f", point.x, -point.y); }

absl::StatusOr<std::string> RunDot(const std::string& graph) {
  // With files in place of pipes, neither side can block the other.
  const base::UniqueFd input(memfd_create("graph", MFD_CLOEXEC));
  ASSIGN_OR_RETURN(const base::UniqueFd output, process::NewCapture());
  if (!input.valid() || pwrite(input.get(), graph.data(), graph.size(), 0) != std::ssize(graph)) {
    return absl::ErrnoToStatus(errno, "cannot hand the graph to Graphviz");
  }
  // The layout `nop2` keeps the places of both shapes and lines.
  const absl::StatusOr<pid_t> pid =
      process::Spawn({.command = {"dot", "-Knop2", "-Tsvg"},
                      .descriptors = {input.get(), output.get(), STDERR_FILENO}});
  if (absl::IsNotFound(pid.status())) {
    return absl::NotFoundError(
        "--svg needs Graphviz, and its program `dot` is not on the PATH\n"
        "Install it with `apt install graphviz` or `dnf install graphviz`.");
  }
  RETURN_IF_ERROR(pid.status());
  int status = 0;
  if (waitpid(*pid, &status, 0) != *pid || status != 0) {
    return absl::InternalError("Graphviz's `dot` failed");
  }
  return process::ReadCapture(output);
}

}  // namespace

void Canvas::Shape(Point centre, double width, double height, absl::string_view style,
                   absl::string_view label) {
  absl::StrAppendFormat(&statements_, "%d [pos=\"%s\" width=%.3f height=%.3f label=\"%s\" %s]\n",
                        ++shapes_, DotPoint(centre), width / kPointsPerInch,
                        height / kPointsPerInch, DotLabel(label), style);
}

void Canvas::Text(Point centre, absl::string_view text, absl::string_view style) {
  Shape(centre, 1, 1, absl::StrCat("shape=plain fixedsize=false style=solid ", style), text);
}

void Canvas::Line(Point from, Point to, absl::string_view style, double rise) {
  // A cubic curve gets three quarters of the way to its control points.
  const double lift = rise * 4 / 3;
  const double inset = (to.x - from.x) / 8;
  Shape(from, 1, 1, "style=invis");
  Shape(to, 1, 1, "style=invis");
  absl::StrAppendFormat(&statements_, "%d -- %d [pos=\"%s %s %s %s\" %s]\n", shapes_ - 1, shapes_,
                        DotPoint(from), DotPoint({from.x + inset, from.y - lift}),
                        DotPoint({to.x - inset, to.y - lift}), DotPoint(to), style);
}

absl::StatusOr<std::string> Canvas::ToSvg() const {
  return RunDot(absl::StrCat(R"(graph cluster_description {
outputorder=nodesfirst pad=0.3 bgcolor=white
node [shape=box fixedsize=true style=filled fontname=Helvetica fontsize=11 fontcolor="#1f2933"]
)",
                             statements_, "}\n"));
}

}  // namespace npulink::cli
