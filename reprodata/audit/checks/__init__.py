"""One function for each cause. It returns a finding or None, or raises Skip."""
