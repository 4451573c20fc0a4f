"""`--logical-workers` reaches the loaders of an unedited script."""

from tests.frameworks.mindspore import scripts as mindspore_scripts
from tests.frameworks.paddle import scripts as paddle_scripts
from tests.launch.support import RUN, call, write

COUNTING = """
        class Counting(Data):
            calls = 0
            def __getitem__(self, index):
                self.calls += 1
                return np.array([self.calls])
"""
IN_TURN = [[1], [1], [1], [2], [2], [2], [3], [3]]


def test_the_option_and_activate_pass_the_number_on(tmp_path):
    code = """
        import reprodata as rd
        from reprodata.launch import session
        for count in (None, 5):
            rd.activate(logical_workers=count)
            print("=", session.current().options.logical_workers)
    """
    assert call(tmp_path, *RUN, "--logical-workers", 3, write(tmp_path, code)).shown == [3, 5]
    refused = call(tmp_path, *RUN, "--logical-workers", 0, "train.py", status=None)
    assert refused.returncode and "--logical-workers must be an integer of at least 1" in refused.stderr


def test_paddles_loaders_get_them(tmp_path, paddle_run):
    code = """
        for workers in (0, 2):
            show(*(batch[0] for batch in paddle.io.DataLoader(Counting(), num_workers=workers)))
    """
    name = paddle_scripts.script(tmp_path, COUNTING + code)
    assert paddle_run(tmp_path, name, logical_workers=3, strict=True).shown == [IN_TURN] * 2


def test_mindspores_datasets_get_them(tmp_path, mindspore_run):
    code = """
        for workers in (1, 2):
            data = ds.GeneratorDataset(Counting(), "calls", num_parallel_workers=workers)
            data.output_shapes()
            show(*rows(data))
    """
    name = mindspore_scripts.script(tmp_path, COUNTING + code)
    assert mindspore_run(tmp_path, name, logical_workers=3, strict=True).shown == [IN_TURN] * 2
