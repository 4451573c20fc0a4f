"""What runs in the process of a script's trial. `running.run_script` is the entry point."""
