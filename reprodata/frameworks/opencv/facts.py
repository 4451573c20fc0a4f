"""What the lower layers need to know of OpenCV. It has no loaders and no launcher."""

from reprodata.registry import Facts

FACTS = Facts(title="OpenCV")
