// Gives the host names of a cluster description their addresses. Reading a file never does that.

#ifndef NPULINK_CONFIG_RESOLVER_H_
#define NPULINK_CONFIG_RESOLVER_H_

#include <map>
#include <string>
#include <vector>

#include "config/cluster.h"
#include "config/diagnostic.h"

namespace npulink::config {

class Resolver {
 public:
  // Looks up the names of nodes and of their host NICs, and may block. It gives a warning for each
  // that fails. While the name service does not answer, a name keeps the address that an earlier
  // call found, so that an outage of DNS does not take nodes away.
  std::vector<Diagnostic> Resolve(Description& description, const std::string& file);

 private:
  std::map<std::string, std::string> known_;
};

}  // namespace npulink::config

#endif  // NPULINK_CONFIG_RESOLVER_H_
