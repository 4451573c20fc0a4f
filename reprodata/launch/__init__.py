"""Put an unedited program under the guarantee: `reprodata run` and `reprodata.activate`.

`command.py` replaces `reprodata run` by a plain `python train.py`. Its environment holds the `Options` and leads to
`startup/sitecustomize.py`, so that interpreter and every Python below it start a `Session` before their first line.
A session imports neither numpy nor a framework: scripts set variables that those read as they load.

To cover a framework, give its folder in `reprodata/frameworks` a module `run` with the two functions of
`session.Plugin`. The session imports it when the program imports the framework. In `install`:

1. Give the stock names to stand-ins, with `swap.rebind`. A stand-in class has the metaclass `swap.StandIn`.
   Or keep the names and wrap their constructors, with `swap.wrap`, as MindSpore's plugin does.
2. A stand-in asks `session.new_loader(kind)` for a `Loader`, and passes its `seed` and `name` to the drop-in. It calls
   `Loader.hold` once it has its Reader, and sends each epoch through `session.keying.epoch` and `Loader.loop`.
3. Where the drop-in refuses, or there is none, it calls `Loader.leave_to_stock(why)`. Whenever `Loader.covered` is
   false it runs the stock loader, and sends each epoch through `Loader.watch`.
4. Call `session.saved(path)` after a checkpoint is written, and `session.loaded(path)` after one is read.
   For one that is written in the background, use `session.saving()`.

`reprodata.<framework>` has to import its framework before any module of its own, since the plugin imports those.

To watch a program from outside, start `command.of(target, arguments)` with `command.environment(options)`.
`Options.observer` names a function that makes an `Observer` in each process. With `Options.protect` off, nothing is
seeded, sorted or saved and every loader runs as stock, so the program behaves as under `python` and is only watched.
"""
