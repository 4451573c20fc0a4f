"""Judge what the code around a node is for: loading data, one sample, a test, or a model.

Nothing in Python marks data code, so this weighs the evidence that a project offers: protocols, base
classes, who calls whom, and the words in the names of functions, parameters, classes and folders.
"""

import ast
import re
from collections.abc import Iterator

from reprodata.scan.analysis.nodes import Function, last_name, split_words, vocabulary, words
from reprodata.scan.analysis.values import DataFlow

# Callers further away than these say little, and are slow to find.
_MAX_CALLERS = 60

_AUGMENTING = vocabulary(
    """aug augs augment augmentation augmentations augmenter augmentor autoaugment randaugment imaug
    transform transforms collate collator crop flip jitter mixup cutmix cutout mosaic erase erasing distort
    blur rotate noise noisy perturb corrupt"""
)
_DATA = _AUGMENTING | vocabulary(
    """data dataset datasets dataloader datapipe datapipes loader loaders reader readers sampler samplers
    preprocess preprocessing corpus vocab vocabulary"""
)
_DATA_FUNCTIONS = _DATA | vocabulary(
    """batch batches minibatch minibatches sample samples subsample example examples split shuffle shuffled
    image images label labels classes tokens negative negatives fold folds"""
)

_SAMPLES = vocabulary(
    """img imgs im image images sample samples example examples record records dataset batch label labels
    tokens sentence sentences words audio wav waveform frames boxes bboxes files filenames items rows"""
)
_INCIDENTAL = vocabulary(
    """sleep retry backoff delay wait port tmp temp tempfile uuid plot show vis visualize visualization
    visualizer visual palette demo benchmark"""
)
_COLOURS = vocabulary("color colors colour colours")
_INFRASTRUCTURE = _COLOURS | vocabulary(
    """ckpt checkpoint checkpoints safetensors weights initializer embedding profiler prof logs plugin plugins
    lib libs compile compiler cpp cuda kernel salt"""
)
# These count only in a file's path. In other names they say nothing (`build_index`, `config.root`).
_INFRASTRUCTURE_PATHS = _INFRASTRUCTURE | vocabulary(
    """build setup extension extensions ext version config configuration bundle parallel distributed fleet
    tuner autotvm graph ops quantization layer layers callback callbacks hooks serialization model models"""
)
# The words left out also have a meaning in compilers and networks (`split_graph`, `batch_norm`).
_SURELY_DATA = _DATA_FUNCTIONS - vocabulary(
    "data transform transforms split batch sample fold rotate noise noisy aug preprocess tokens negative"
)
_DATA_SUFFIX = re.compile(
    r"\.(jpe?g|png|bmp|tiff?|webp|wav|flac|mp[34]|avi|np[yz]|h5|csv|tsv|jsonl|parquet|tfrecords?|nii|dcm)\b",
    re.IGNORECASE,
)
_OTHER_SUFFIX = re.compile(r"\.(ckpt|safetensors|pdparams|cpp|cu|so|whl|pyc?|log)$")
_INCIDENTAL_VALUES = vocabulary("delay wait backoff port suffix")
_PER_SAMPLE = vocabulary("__getitem__ __getitems__ __iter__ __aiter__ __next__ __anext__")
_SET_UP = vocabulary("__init__ __post_init__ __new__")
_PIPELINE_CALLS = vocabulary(
    """map imap flat_map map_readers xmap_readers Compose Lambda DataLoader GeneratorDataset from_generator
    set_sample_generator set_sample_list_generator set_batch_generator"""
)
_PIPELINE_ARGUMENTS = vocabulary("transform transforms target_transform collate_fn per_batch_map operations")


class Context(DataFlow):
    """Judges what a piece of code is for."""

    def in_data_file(self, node: ast.AST) -> bool:
        """Return whether the names of the node's file and packages suggest data."""
        tree = self.tree_of(node)
        return (
            not tree.is_test
            and bool(tree.path_words & _DATA)
            and _INFRASTRUCTURE.isdisjoint(split_words(tree.path.stem))
        )

    def callers(self, node: ast.AST) -> Iterator[Function]:
        """Yield the function that `node` is in, then the functions of the project that lead to it, nearest first."""
        own = self.function(node)
        found: list[Function] = [own] if own else []
        for function in found:
            yield function
            if len(found) < _MAX_CALLERS:
                users = dict.fromkeys(map(self.function, self._uses(function)))
                found += [user for user in users if user and user not in found]

    def _relevant_callers(self, node: ast.AST) -> Iterator[Function]:
        """Yield the callers whose names count as evidence: those in the same file, and data code in others."""
        tree = self.tree_of(node)
        for function in self.callers(node):
            if self.tree_of(function) is tree or self.in_data_file(function) or self.in_data_class(function):
                yield function

    def in_data_class(self, node: ast.AST) -> bool:
        """Return whether `node` is in a class whose name clearly suggests data, or that has a dataset's methods."""
        owner = self.owner(node)
        if owner is None or self.in_model(node):
            return False
        named = self.class_words(owner)
        return bool(named & _SURELY_DATA) or all(
            self.defines(owner, name) for name in ("__getitem__", "__len__")
        )

    def _uses(self, function: Function) -> list[ast.expr]:
        uses: list[ast.expr] = [function] if isinstance(function, ast.Lambda) else self.references(function)
        # A generator that yields a function does not run it.
        return [use for use in uses if not isinstance(self.parent[use], ast.Yield)]

    def starts_worker(self, node: ast.AST) -> bool:
        """Return whether `node` is in a loader's `worker_init_fn`."""
        function = self.function(node)
        return function is not None and self._is_worker_init(function)

    def _is_worker_init(self, function: Function) -> bool:
        holders = [self.parent[use] for use in self._uses(function)]
        passed = any(isinstance(holder, ast.keyword) and holder.arg == "worker_init_fn" for holder in holders)
        return passed or ("worker" in words(function) and bool(words(function) & {"init", "seed"}))

    def class_words(self, owner: ast.ClassDef) -> set[str]:
        """Return the words in the names of a class and all its bases."""
        return {word for known in self.lineage(owner) for n in (known, *known.bases) for word in words(n)}

    def defines(self, owner: ast.ClassDef, *methods: str) -> bool:
        """Return whether a class has or inherits any of these methods."""
        return any(self.attribute(owner, method) for method in methods)

    def in_test(self, node: ast.AST) -> bool:
        """Return whether `node` is in a test. A dataset class that a test file defines is not."""
        owner = self.owner(node)
        if self.tree_of(node).is_test:
            return not (owner and self.defines(owner, *_PER_SAMPLE))
        return owner is not None and any(last_name(base).endswith("TestCase") for base in owner.bases)

    def in_model(self, node: ast.AST) -> bool:
        """Return whether `node` is in a network layer."""
        owner = self.owner(node)
        if (
            owner is None
            or self.in_data_file(node)
            or self.class_words(owner) & {"transform", "augment", "dataset"}
        ):
            return False
        bases = {last_name(base) for known in self.lineage(owner) for base in known.bases}
        return self.defines(owner, "forward", "construct") or bool(bases & {"Layer", "Module", "Cell"})

    def in_dataset(self, node: ast.AST) -> bool:
        """Return whether `node` is in a class that workers get copies of. A sampler stays in the parent."""
        owner = self.owner(node)
        if owner is None or "sampler" in (named := self.class_words(owner)):
            return False
        if self.defines(owner, "__getitem__") or named & (_AUGMENTING | {"dataset"}):
            return True
        return self.defines(owner, "__call__") and self.per_sample(node)

    def is_incidental(self, node: ast.AST) -> bool:
        """Return whether the value is for a pause, a port, a temporary name, a plot or the like."""
        around = [n for n in self.ancestors(node) if isinstance(n, ast.Call | Function | ast.ClassDef)]
        targets = getattr(self.statement(node), "targets", [])
        return any(words(n) & _INCIDENTAL for n in around) or any(
            words(t) & _INCIDENTAL_VALUES for t in targets
        )

    def in_incidental_file(self, node: ast.AST) -> bool:
        """Return whether the node's file is for plots, demos or benchmarks."""
        return bool(self.tree_of(node).path_words & _INCIDENTAL)

    def is_not_data_code(self, node: ast.AST) -> bool:
        """Return whether `node` is incidental code, or in a test or a network."""
        if self.is_incidental(node) or self.in_test(node) or self.in_model(node):
            return True
        among_models = bool(self.tree_of(node).path_words & {"modeling", "generation"})
        return among_models and not (self.in_data_file(node) or self.per_sample(node))

    def in_infrastructure(self, node: ast.AST) -> bool:
        """Return whether the names around `node` suggest checkpoints, builds, logs and the like, and not data."""
        around = [outer for outer in self.ancestors(node) if isinstance(outer, Function | ast.ClassDef)]
        statement = self.statement(node)
        head = getattr(statement, "iter", None) or getattr(statement, "test", statement)
        pieces: list[ast.AST] = [n for n in ast.walk(head) if isinstance(n, ast.expr)]
        texts = [n.value for n in pieces if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        classes = {
            word for outer in around if isinstance(outer, ast.ClassDef) for word in self.class_words(outer)
        }
        if any(map(_OTHER_SUFFIX.search, texts)):
            return True
        if (
            self.in_data_file(node)
            or classes & {"dataset", "sampler"}
            or any(map(_DATA_SUFFIX.search, texts))
        ):
            return False
        named = {word for outer in around for word in words(outer)}
        if any(words(target) & _COLOURS for target in getattr(statement, "targets", ())):
            return not named & _AUGMENTING
        if named & _SURELY_DATA:
            return False
        pieces += [p for outer in around if isinstance(outer, Function) for p in self.parameters(outer)]
        # A sampler has weights and a blur has a kernel, so these two count only in a definition's name.
        named |= {word for piece in pieces for word in words(piece)} - {"weights", "kernel"}
        # A dataset may lie in any folder.
        indexed = any(
            isinstance(outer, ast.ClassDef) and self.defines(outer, "__getitem__") for outer in around
        )
        return bool(
            named & _INFRASTRUCTURE or (self.tree_of(node).path_words & _INFRASTRUCTURE_PATHS and not indexed)
        )

    def in_data_code(self, node: ast.AST) -> bool:
        """Return whether `node` takes part in choosing, loading or transforming data."""
        if self.is_not_data_code(node):
            return False
        if self.in_data_file(node) or any(last_name(f) in _PER_SAMPLE for f in self._relevant_callers(node)):
            return True
        return not self.in_infrastructure(node) and (
            self.per_sample(node) or any(map(self._handles_data, self._relevant_callers(node)))
        )

    def _handles_data(self, function: Function) -> bool:
        owner = self.owner(function)
        if owner and (self.class_words(owner) & _DATA or self.defines(owner, "__getitem__")):
            return True
        takes_samples = any(words(parameter) & _SAMPLES for parameter in self.parameters(function))
        return takes_samples or bool(words(function) & _DATA_FUNCTIONS)

    def per_sample(self, node: ast.AST) -> bool:
        """Return whether `node` runs again for each sample or on each pass over the data."""
        return not self.in_test(node) and any(map(self._serves_samples, self._relevant_callers(node)))

    def _serves_samples(self, function: Function) -> bool:
        name, owner = last_name(function), self.owner(function)
        if name in _PER_SAMPLE:
            return True
        if name in _SET_UP or self.in_model(function) or words(function) & {"worker", "init", "seed"}:
            return False
        if self._is_worker_init(function):
            return False
        if function in self.tree_of(function).generator_functions:
            # A generator function with a decorator is a fixture or a context manager.
            return not getattr(function, "decorator_list", None)
        parameters = self.parameters(function)
        if name in ("__call__", "apply", "forward") and owner:
            takes_sample = parameters and words(parameters[0]) & (_SAMPLES | {"data", "results"})
            return bool(takes_sample or self.class_words(owner) & _DATA) or self.is_transform(owner)
        if parameters and words(function) & _AUGMENTING and not words(function) & {"build", "create", "make"}:
            return True
        return any(map(self._joins_pipeline, self._uses(function)))

    def is_transform(self, owner: ast.ClassDef) -> bool:
        """Return whether a callable class is a transform, by its names, its file or what it is handed to."""
        if self.class_words(owner) & _AUGMENTING or self.in_data_file(owner):
            return True
        built = (call for use in self.references(owner) if (call := self.call_of(use)))
        return any(self._joins_pipeline(call) or self.in_data_class(call) for call in built)

    def _joins_pipeline(self, value: ast.AST, hops: int = 4) -> bool:
        """Return whether a function or an object is passed to a loader, to `.map`, or to a dataset as a transform."""
        match holder := self.parent[value]:
            case ast.keyword() if holder.arg in _PIPELINE_ARGUMENTS:
                return True
            case ast.keyword() | ast.List():
                return self._joins_pipeline(holder, hops)
            case ast.Assign(targets=[ast.Name() as target]) if hops:
                return any(self._joins_pipeline(use, hops - 1) for use in self.references(target))
            case ast.Call(func=receiver) if receiver is not value:
                if last_name(receiver) in _PIPELINE_CALLS:
                    return "map" not in self.dotted(receiver)
                return any(self.defines(owner, "__getitem__") for owner in self.classes(receiver))
        return False

    def only_in_set_up(self, node: ast.AST) -> bool:
        """Return whether every path to `node` starts in a constructor."""
        for function in self.callers(node):
            uses = self._uses(function)
            if last_name(function) not in _SET_UP and not (uses and all(map(self.function, uses))):
                return False
        return True

    def under_main_guard(self, node: ast.AST) -> bool:
        """Return whether `node` is under `if __name__ == "__main__":`."""
        tests = (outer.test for outer in self.ancestors(node) if isinstance(outer, ast.If))
        return any(last_name(piece) == "__name__" for test in tests for piece in ast.walk(test))

    def is_set_up(self, function: Function | None) -> bool:
        """Return whether the function is a constructor."""
        return last_name(function) in _SET_UP

    def is_reported(self, node: ast.AST) -> bool:
        """Return whether the value is part of a printed or logged message."""
        calls = (outer for outer in self.ancestors(node) if isinstance(outer, ast.Call))
        return any(words(call.func) & {"print", "log", "info", "debug", "warning"} for call in calls)
