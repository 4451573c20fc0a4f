"""Put an unedited program under the guarantee: `reprodata run` and `reprodata.activate`.

`command.py` replaces `reprodata run` by a plain `python train.py`. Its environment holds the `Options` and leads to
`startup/sitecustomize.py`, so that interpreter and every Python below it start a `Session` before their first line.
A session imports neither numpy nor a framework: scripts set variables that those read as they load.

To cover a framework, give its folder in `reprodata/frameworks` a module `run` with the two functions of
`session.RunPlugin`. The session imports it when the program imports the framework. In `install`:

1. For a DataLoader in PyTorch's style, `stand_ins.torch_style.Cover` does steps 2 and 3.
2. Otherwise give the stock names to subclasses with `swap.rebind`, or wrap their constructors with `swap.wrap`. Put a
   `stand_ins.loader.LoaderStandIn` behind each object. It names the loader, keys its loops, and falls back to the stock
   loader if the drop-in raises `Refused`.
3. For any other kind of loader, ask `session.new_loader` for a `Loader`. Call `Loader.hold` once it has a Reader, and
   send each epoch through `session.keying.epoch` and `Loader.loop`, or a stock one through `Loader.watch`.
4. Call `session.saving(path)` before a checkpoint is written, and its result once the file is whole. Call
   `session.loaded(path)` after one is read.
5. Report each optimizer step to `session.training`, and each seeding to `session.ledger`.

`reprodata.<framework>` has to import its framework before any module of its own, since the plugin imports those.

To watch a program from outside, start `command.of(target, arguments)` with `command.environment(options)`.
`Options.observer` names a function that makes an `Observer` in each process. With `Options.protect` off, nothing is
seeded, sorted or saved and every loader runs as stock, so the program behaves as under `python` and is only watched.
"""
