"""What runs in the process of a script's trial. `running` is the way in."""
