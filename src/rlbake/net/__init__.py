"""Everything that talks to an index, a mirror or a registry."""

import sys

# httpx imports its own command line if it finds rich, which takes a tenth of a second at each start.
# None makes that import fail, which httpx expects.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
