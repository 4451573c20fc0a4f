"""Find seeding hazards in source code without running it. The interface is `reprodata scan`.

`files` picks the files to read. In `analysis`, `source` parses one, `tree` indexes it, and `project` links the
files by their imports. Each of these classes then extends the one before it with one kind of question:

    nodes.Nesting            What lies around a node?
    definitions.Definitions  What does this name refer to, and who refers to this definition?
    values.DataFlow          Where does this value come from?
    context.Context          What is this code for?
    module.Module            What do the other files say, and does reprodata cover this code?

Each of the `rules` queries a `Module`, with help from `seeding` and `ordering`. `engine` runs the rules,
`baseline` hides known findings, and `report` prints the rest. `keys` has the fixed names in those formats.

Two terms recur. A binder is a node that gives a name a value: an assignment's target, a parameter, an import
or a definition. The words of a name are its pieces, such as `random` and `crop` in `RandomCrop`.
"""
