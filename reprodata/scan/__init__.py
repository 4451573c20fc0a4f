"""Find seeding hazards in source code without running it. The interface is `reprodata scan`.

`files` picks the files and `source` parses one. `tree` indexes it, `values` says what an expression
may be, `context` what the code around it is for, and `ordering` whether a collection's order is used.
The `rules` ask those four, `engine` runs the rules, and `report` prints what they found.
"""
