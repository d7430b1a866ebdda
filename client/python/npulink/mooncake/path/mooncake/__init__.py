"""`python -m npulink.mooncake` puts this first on the path. Other modules stay Mooncake's own."""

import pkgutil

__path__ = pkgutil.extend_path(__path__, __name__)
