"""Find seeding hazards in source code without running it. The interface is `reprodata scan`.

Reading: `files` picks the files, `source` parses one, `tree` indexes it, and `project` links them by their
imports. Asking: each of these classes adds one kind of question to the one before it.

    nodes.Nesting            What lies around a node?
    definitions.Definitions  What does this name refer to, and who refers to this definition?
    values.Values            Where does this value come from?
    context.Context          What is this code for?
    module.Module            What do the other files say, and does reprodata cover this code?

Judging: each of the `rules` asks a `Module`, with help from `seeding` and `ordering`. `engine` runs the
rules, `baseline` hides known findings, and `report` prints the rest. `keys` has the words of those formats.
"""
