"""What the scan knows about other libraries: the full names of the functions that matter."""


def names(prefix: str, members: str) -> frozenset[str]:
    """Return the full names of the space-separated `members` of a module."""
    return frozenset(f"{prefix}.{member}" if prefix else member for member in members.split())


GLOBAL_DRAWS = names(
    "random",
    """betavariate binomialvariate choice choices expovariate gammavariate gauss getrandbits lognormvariate
    normalvariate paretovariate randbytes randint random randrange sample shuffle triangular uniform
    vonmisesvariate weibullvariate""",
) | names(
    "numpy.random",
    """beta binomial bytes chisquare choice dirichlet exponential f gamma geometric gumbel hypergeometric
    laplace logistic lognormal logseries multinomial multivariate_normal negative_binomial
    noncentral_chisquare noncentral_f normal pareto permutation poisson power rand randint randn random
    random_integers random_sample ranf rayleigh sample shuffle standard_cauchy standard_exponential
    standard_gamma standard_normal standard_t triangular uniform vonmises wald weibull zipf""",
)

FRAMEWORK_DRAWS = (
    names("paddle", "bernoulli multinomial normal poisson rand randint randint_like randn randperm")
    | names("paddle", "rand_like randn_like standard_normal uniform")
    | names("torch", "bernoulli multinomial normal poisson rand rand_like randint randint_like randn")
    | names("torch", "randn_like randperm empty().uniform_ empty().normal_ empty().random_")
    | names("mindspore.ops", "bernoulli multinomial normal rand rand_like randint randn randn_like randperm")
    | names("mindspore.ops", "shuffle standard_normal uniform")
    | names("mindspore.mint", "bernoulli multinomial normal rand rand_like randint randn randn_like randperm")
    | names("mindspore.numpy", "rand randint randn")
    | names("tensorflow.random", "categorical normal shuffle truncated_normal uniform")
    | names("tensorflow.image", "random_brightness random_contrast random_crop random_flip_left_right")
    | names("cv2", "randn randShuffle randu")
)

# The methods that any kind of generator draws with.
DRAW_METHODS = {name.rpartition(".")[2] for name in GLOBAL_DRAWS} | {"integers", "permuted"}

# Each of these takes its seed as the first argument, and uses the system's entropy without one.
GENERATORS = names("random", "Random") | names(
    "numpy.random", "default_rng Generator MT19937 PCG64 PCG64DXSM Philox RandomState SeedSequence SFC64"
)

GLOBAL_SEEDERS = (
    names("", "random.seed numpy.random.seed paddle.seed imgaug.seed imgaug.random.seed cv2.setRNGSeed")
    | names("torch", "manual_seed cuda.manual_seed cuda.manual_seed_all")
    | names("mindspore", "set_seed manual_seed common.set_seed dataset.config.set_seed")
    | names("tensorflow", "random.set_seed set_random_seed keras.utils.set_random_seed")
)

SEED_KEYWORDS = ("seed", "random_state", "random_seed", "rng", "generator", "entropy")

# Functions that draw unless they are given one of SEED_KEYWORDS.
SEEDABLE = (
    names("sklearn.model_selection", "train_test_split ShuffleSplit StratifiedShuffleSplit GroupShuffleSplit")
    | names("sklearn.model_selection", "RepeatedKFold RepeatedStratifiedKFold")
    | names("", "sklearn.utils.shuffle sklearn.utils.resample skimage.util.random_noise")
)
SEEDABLE_IF_SHUFFLED = names("sklearn.model_selection", "KFold StratifiedKFold StratifiedGroupKFold")

VOLATILE = (
    names("time", "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time clock")
    | names("datetime", "datetime.now datetime.utcnow datetime.today date.today")
    | names("os", "getpid getppid urandom getrandom")
    | names("uuid", "uuid1 uuid4")
    | names("secrets", "randbits randbelow token_bytes token_hex")
    | names("threading", "get_ident get_native_id current_thread")
    | names("", "id hash multiprocessing.current_process random.SystemRandom")
)

LISTINGS = names("", "os.listdir os.scandir os.walk os.fwalk glob.glob glob.iglob") | names(
    "tensorflow.io.gfile", "glob listdir walk"
)

# What is given to these, or to a method of what they return, runs in a scope.
SCOPING = tuple(
    names("reprodata", "wrap scope Pipeline interleave mix chain zip files blocks pack paddle mindspore")
)
ACTIVATORS = names("reprodata", "activate")

# Prefixes of the full names of the frameworks' own transforms.
TRANSFORM_PACKAGES = ("mindspore.dataset.", "paddle.vision.transforms.", "torchvision.transforms.")

DISTRIBUTED_SAMPLERS = names("torch.utils.data", "DistributedSampler") | names(
    "", "paddle.io.DistributedBatchSampler paddlenlp.utils.batch_sampler.DistributedBatchSampler"
)

# Each joins the process to the other ranks of a job.
JOINS_RANKS = (
    names("paddle.distributed", "init_parallel_env fleet.init")
    | names("mindspore.communication", "init management.init")
    | names("", "torch.distributed.init_process_group mindspore.mint.distributed.init_process_group")
)
