"""OpenCV, which has a global generator and no loader."""
