// Draws shapes at given places, through Graphviz. Lengths are in points, and y grows downwards.

#ifndef NPULINK_CLIENT_CLI_CONFIG_GRAPHVIZ_H_
#define NPULINK_CLIENT_CLI_CONFIG_GRAPHVIZ_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace npulink::cli {

struct Point {
  double x = 0;
  double y = 0;
};

// A later shape covers an earlier one, and lines cover shapes. `style` holds Graphviz attributes.
class Canvas {
 public:
  // The label is any UTF-8, and is shown as it is.
  void Shape(Point centre, double width, double height, absl::string_view style,
             absl::string_view label = "");
  void Text(Point centre, absl::string_view text, absl::string_view style = "");
  // Its middle is `rise` above the straight line.
  void Line(Point from, Point to, absl::string_view style, double rise = 0);

  // Runs the program `dot`.
  absl::StatusOr<std::string> ToSvg() const;

 private:
  std::string statements_;
  int shapes_ = 0;
};

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_CONFIG_GRAPHVIZ_H_
