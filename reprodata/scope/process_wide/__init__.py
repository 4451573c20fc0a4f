"""Scope the generators that a whole process shares and that have no lock to replace, such as a framework's."""
