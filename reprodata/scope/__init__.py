"""Make global and held generators follow the current scope. All patching of numpy and Python lives here.

`context` says what a scope is, and `blocks` has the public names and `install`. This file imports nothing, so that
`import reprodata` can load the package without numpy.
"""
