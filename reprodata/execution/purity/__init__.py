"""Warn about user code whose samples depend on what it has read before."""
