import sys

from tests.launch.namespaces import refusal

IN_PLACE_IF_REFUSED = ["--in-place"] if refusal() else []
AUDIT = [sys.executable, "-m", "reprodata", "audit", *IN_PLACE_IF_REFUSED]
