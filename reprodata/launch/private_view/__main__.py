"""Run the module that the first argument names, in a process that is prepared to enter private views."""

import runpy
import sys

from reprodata.launch import private_view

private_view.prepare()
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
