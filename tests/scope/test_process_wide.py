"""Paddle's and PyTorch's own generators, in a plain Reader."""

import json
import threading
import types

import numpy as np
import pytest

import reprodata as rd
from reprodata.digest import digest
from reprodata.scope.process_wide import states
from tests.support import framework, installed, run_python


@pytest.fixture(params=["paddle", "torch"])
def library(request):
    module = framework(request.param)
    return types.SimpleNamespace(
        name=request.param,
        module=module,
        draw=lambda *_: module.rand([1]).item(),
        seed=module.seed if request.param == "paddle" else module.manual_seed,
    )


def read(function, seed=1, **options):
    return list(rd.Pipeline(range(6)).map(function).reader(seed, **options))


def stock(library, seed, count=1):
    library.seed(seed)
    return [library.draw() for _ in range(count)]


def test_samples_repeat_on_any_workers_and_the_programs_stream_goes_on(library):
    expected = stock(library, 5, 6)
    library.seed(5)
    reader = rd.Pipeline(range(6)).map(library.draw).reader(1)
    samples, programs = zip(*((sample, library.draw()) for sample in reader), strict=True)
    assert list(programs) == expected
    assert list(samples) == read(library.draw) == read(library.draw, workers=2)
    assert len({*samples, *reader, *read(library.draw, seed=2)}) == 18


def test_each_stage_and_each_sample_of_a_stream_draws_anew(library):
    pipeline = rd.Pipeline(lambda: map(library.draw, range(4))).map(lambda first: [first, library.draw()])
    batches = [list(pipeline.batch(2, collate=list).reader(1, workers=workers)) for workers in (0, 2)]
    assert batches[0] == batches[1] and len(np.unique(batches[0])) == 8


def test_a_sample_that_seeds_or_rewinds_the_generator_gets_the_frameworks_own_values(library):
    def seeding(index):
        library.seed(index)
        return library.draw()

    def rewinding(_):
        state, first = library.module.get_rng_state(), library.draw()
        library.module.set_rng_state(state)
        return first, library.draw()

    expected, after = [stock(library, index)[0] for index in range(6)], stock(library, 9)
    library.seed(9)
    assert read(seeding) == expected
    assert read(rewinding) == [(each, each) for each in read(library.draw)]
    assert [library.draw()] == after


def test_a_stream_that_seeds_once_goes_on_from_there(library):
    def source():
        library.seed(3)
        yield from map(library.draw, range(4))

    samples = [sample for sample in rd.wrap(source, seed=1) if library.draw() >= 0]
    assert samples == stock(library, 3, 4)


def test_reseed_gives_its_own_values_and_leaves_the_programs_stream(library):
    seeds = []
    read(library.draw, reseed=[seeds.append])
    expected, after = [stock(library, seed)[0] for seed in seeds[1::2]], stock(library, 9)
    unseen = [library.module.default_generator.manual_seed] if library.name == "torch" else []
    for function in [library.seed, *unseen]:
        library.seed(9)
        assert read(library.draw, reseed=[function]) == expected
        assert [library.draw()] == after


def test_an_error_a_nested_reader_and_a_finally_all_give_the_generator_back(library):
    def failing(_):
        raise KeyError(library.draw())

    def nesting(_):
        return library.draw(), read(library.draw), library.draw()

    def source():
        try:
            yield 1
        finally:
            library.draw()

    after = stock(library, 9)
    library.seed(9)
    with pytest.raises(rd.SampleError):
        read(failing)
    assert [(first, last) for first, _, last in read(nesting)] == read(
        lambda _: (library.draw(), library.draw())
    )
    with rd.wrap(source, seed=1) as reader:
        next(iter(reader))
    assert [library.draw()] == after


def test_a_scope_outside_any_reader_leaves_the_generator_to_the_program(library):
    read(library.draw)
    expected = stock(library, 4)
    library.seed(4)
    with rd.scope(1):
        assert [library.draw()] == expected


def test_threads_warn_only_when_they_draw(library):
    def in_a_thread(_):
        thread = threading.Thread(target=library.draw)
        thread.start()
        thread.join()

    read(lambda _: library.module.ones([2]).sum().item(), workers=2, backend="thread")
    with pytest.warns(rd.ReproducibilityWarning, match="background thread"):
        read(library.draw, workers=2, backend="thread")
    with pytest.warns(rd.ReproducibilityWarning, match="background thread"):
        read(in_a_thread)


def test_a_draw_by_another_thread_during_a_sample_warns():
    paddle, drawn, done = framework("paddle"), threading.Event(), threading.Event()

    def sample(_):
        paddle.rand([1])
        drawn.set()
        done.wait(20)

    reading = threading.Thread(target=read, args=(sample,))
    reading.start()
    try:
        drawn.wait(20)
        with pytest.warns(rd.ReproducibilityWarning, match="at the same time"):
            paddle.rand([1])
    finally:
        done.set()
        reading.join()


def test_a_framework_first_imported_by_a_sample_is_covered(library):
    run_python(f"""
        import random, sys, reprodata as rd
        def sample(_):
            import {library.name} as module
            return module.rand([1]).item(), random.random()
        read = lambda: list(rd.Pipeline(range(3)).map(sample).reader(1))
        assert "{library.name}" not in sys.modules
        assert read() == read()
    """)


def test_a_saved_state_goes_through_json(library):
    library.seed(2)
    library.module.rand([999])
    saved = json.dumps({library.name: states.save()[library.name]})
    expected = library.draw()
    states.seed(library.name, 7)
    assert [library.draw()] == stock(library, 7)
    states.restore(json.loads(saved))
    assert library.draw() == expected


def test_every_random_function_of_pytorch_is_covered():
    torch = framework("torch")
    ones, functional = torch.ones(40), torch.nn.functional
    draws = [
        lambda: torch.randn(2),
        lambda: torch.randint(10**9, (2,)),
        lambda: torch.randperm(40),
        lambda: torch.rand(2, generator=torch.default_generator),
        lambda: torch.bernoulli(ones / 2),
        lambda: torch.multinomial(ones, 9),
        lambda: torch.normal(ones, ones),
        lambda: torch.empty((), dtype=torch.int64).random_(),
        lambda: functional.dropout(ones.clone().requires_grad_()),
        lambda: functional.gumbel_softmax(ones),
        lambda: torch.distributions.Beta(2.0, 2.0).sample(),
        lambda: torch.nn.Linear(2, 2).weight,
        torch.jit.CompilationUnit("def draw():\n  return torch.rand([2])\n").draw,
    ]
    before = digest(torch.get_rng_state())
    for draw in draws:
        first, again = (read(lambda _, draw=draw: digest(draw())) for _ in range(2))
        assert first == again and len(set(first)) == 6, draws.index(draw)
    assert digest(torch.get_rng_state()) == before
    own = read(
        lambda _: torch.rand(1, generator=torch.Generator().manual_seed(1)).item(),
        workers=1,
        backend="thread",
    )
    assert set(own) == {torch.rand(1, generator=torch.Generator().manual_seed(1)).item()}


def test_a_torch_generator_that_is_carried_from_sample_to_sample_warns():
    torch = framework("torch")
    held = torch.Generator()
    read(lambda index: [torch.rand(1, generator=held.manual_seed(index)), torch.rand(1, generator=held)])
    with pytest.warns(rd.ReproducibilityWarning, match="goes on from one to the next"):
        read(lambda _: torch.rand(1, generator=held))


def test_a_sample_may_compile_with_pytorch():
    torch = framework("torch")
    compiled = torch.compile(lambda ones: ones * torch.rand(1), backend="eager")
    assert read(lambda _: compiled(torch.ones(1)).item()) == read(lambda _: torch.rand(1).item())


def test_a_static_graph_of_paddles_is_covered():
    paddle = framework("paddle")

    def noisy(ones):
        return ones * paddle.rand([1])

    graph = paddle.jit.to_static(noisy, full_graph=True)
    graph(paddle.ones([1]))
    assert read(lambda _: graph(paddle.ones([1])).item()) == read(lambda _: paddle.rand([1]).item())


def test_the_seeds_of_pytorch_and_opencv_never_change():
    pipeline = rd.Pipeline(range(1))
    cv2, torch = framework("cv2"), framework("torch")
    assert list(pipeline.map(lambda _: torch.initial_seed()).reader(1)) == [8726457295958286087]
    assert list(pipeline.map(lambda _: int(cv2.randu(np.zeros(1, "i4"), 0, 2**30)[0])).reader(1)) == [
        994183418
    ]


def test_the_list_of_pytorchs_kernels_is_complete():
    torch = framework("torch")
    from reprodata.frameworks.torch.generators import KERNELS

    taking_a_generator = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::")
        and any(argument.name == "generator" for argument in schema.arguments)
        and torch._C._dispatch_has_kernel(name := f"{schema.name}.{schema.overload_name}".rstrip("."))
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU")
    }
    assert taking_a_generator and taking_a_generator <= set(KERNELS)


def test_a_plain_reader_gives_what_paddles_drop_in_gives():
    paddle = framework("paddle")
    from reprodata.paddle import DataLoader

    pipeline = rd.Pipeline(range(3)).map(lambda _: [paddle.rand([2]).numpy()]).batch(3)
    assert digest(list(pipeline.reader(1))) == digest(list(DataLoader(pipeline.reader(1))))


def test_mindspores_generators_are_covered_or_warn():
    installed("mindspore")
    run_python("""
        import json, warnings
        import mindspore as ms, mindspore.dataset as ds, mindspore.numpy, numpy as np, pytest
        from PIL import Image
        import reprodata as rd
        from reprodata.digest import digest
        from reprodata.scope.process_wide import states
        warnings.simplefilter("error", rd.ReproducibilityWarning)

        def read(draw, **options):
            return list(rd.Pipeline(range(4)).map(lambda index: digest(draw(index))).reader(1, **options))
        image, crop = np.arange(3 * 99 * 99, dtype="f4").reshape(99, 99, 3), ds.vision.RandomCrop(4)
        assert read(lambda _: crop(image)) == read(lambda _: crop(image), workers=2)
        chain, picture = ds.transforms.Compose([ds.vision.Resize(4)]), Image.new("RGB", (8, 8))
        assert set(read(lambda _: chain(picture))) == {digest(chain(picture))}

        def seeding(index):
            ms.set_seed(index + 1)
            return crop(image), ms.ops.rand(2)
        expected = [digest(seeding(index)) for index in range(4)]
        draws = [
            lambda _: crop(image),
            lambda _: ms.ops.rand(2),
            lambda _: ms.ops.dropout(ms.ops.ones(60), 0.5),
            lambda _: ms.numpy.randn(2),
            lambda _: ms.default_generator.initial_seed(),
        ]
        for draw in draws:
            first = read(draw)
            ms.set_seed(len(first[0]) + draws.index(draw))
            before = states.save()
            assert read(draw) == first and len(set(first)) == 4 and states.save() == before
        assert read(seeding) == expected and states.save() == before
        assert set(read(lambda _: ms.get_seed())) == {digest(ms.get_seed())}
        pinned = lambda _: (ms.ops.rand(1), ms.get_seed(), ms.initial_seed())[1:]
        assert list(rd.Pipeline(range(1)).map(pinned).reader(1)) == [(491353006, 5718800028368389746)]
        assert before["mindspore"].keys() == {"mindspore", "mindspore operators", "mindspore generator"}
        seeds = []
        read(abs, reseed=[seeds.append])
        expected = [(ds.config.set_seed(seed), digest(crop(image)))[1] for seed in seeds[1::2]]
        assert read(draws[0], reseed=[ds.config.set_seed]) == expected

        layer = ms.nn.Dropout(p=0.5).set_train()
        layer(ms.ops.ones(3))
        for draw in (layer, ms.ops.bernoulli, lambda ones: ms.ops.StandardNormal()(ones.shape)):
            with pytest.warns(rd.ReproducibilityWarning, match="kernel keeps"):
                read(lambda _: draw(ms.ops.ones(3)))

        ms.manual_seed(5), ms.ops.rand(2)
        saved, expected = json.dumps(states.save()), digest([ms.ops.rand(2), ms.initial_seed()])
        states.seed("mindspore", 77)
        assert (ms.get_seed(), ms.initial_seed(), ds.config.get_seed()) == (77, 77, 77)
        states.restore(json.loads(saved))
        assert digest([ms.ops.rand(2), ms.initial_seed()]) == expected
    """)
