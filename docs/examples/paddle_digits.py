"""Train a conv net on handwritten digits from a legacy Paddle reader, and get the same weights every time.

The digits are scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository.
"""

import numpy as np
import paddle
from paddle import nn
from sklearn.datasets import load_digits

import reprodata as rd
from reprodata.paddle import DataLoader

DIGITS = load_digits()
IMAGES = (DIGITS.images[:, None] / 16).astype("float32")
LABELS = DIGITS.target[:, None].astype("int64")
TRAIN, EPOCHS = 1280, 2  # the other 517 digits are held out
CPU = paddle.CPUPlace()


# The data code draws from np.random, and paddle.reader.shuffle from `random`. Neither knows of reprodata.
def samples():
    yield from zip(IMAGES[:TRAIN], LABELS[:TRAIN], strict=True)


def add_noise(batch):
    return [(image + np.random.normal(0, 0.05, image.shape).astype("f4"), label) for image, label in batch]


legacy_reader = paddle.batch(paddle.reader.shuffle(samples, buf_size=256), batch_size=64)
pipeline = rd.Pipeline(legacy_reader).map(add_noise)


def network():
    paddle.seed(0)  # the model's seed stays Paddle's business
    return nn.Sequential(
        nn.Conv2D(1, 8, 3, padding=1),
        nn.BatchNorm2D(8),
        nn.ReLU(),
        nn.MaxPool2D(2),
        nn.Flatten(),
        nn.Linear(8 * 4 * 4, 10),
    )


def train_dygraph(reader):
    net = network()
    optimizer = paddle.optimizer.Adam(0.02, parameters=net.parameters())
    loader = DataLoader.from_generator(capacity=4).set_sample_list_generator(reader, CPU)
    for _ in range(EPOCHS):
        for image, label in loader:
            nn.functional.cross_entropy(net(image), label).backward()
            optimizer.step()
            optimizer.clear_grad()
    net.eval()
    guesses = net(paddle.to_tensor(IMAGES[TRAIN:])).numpy().argmax(axis=1)
    accuracy = np.mean(guesses == DIGITS.target[TRAIN:])
    assert accuracy > 0.7, accuracy
    return [weight.numpy().tobytes() for weight in net.parameters()]


def train_static(reader):
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup), paddle.static.scope_guard(paddle.static.Scope()):
        image = paddle.static.data("image", [None, 1, 8, 8], "float32")
        label = paddle.static.data("label", [None, 1], "int64")
        net = network()
        loss = nn.functional.cross_entropy(net(image), label)
        paddle.optimizer.Adam(0.02).minimize(loss)
        loader = DataLoader.from_generator([image, label], capacity=4).set_sample_list_generator(reader, CPU)
        executor = paddle.static.Executor(CPU)
        executor.run(startup)
        for _ in range(EPOCHS):
            for feed in loader:
                executor.run(main, feed, fetch_list=[loss])
        scope = paddle.static.global_scope()
        return [np.array(scope.find_var(weight.name).get_tensor()).tobytes() for weight in net.parameters()]


def check_training(train):
    weights = train(pipeline.reader(seed=2020))
    assert train(pipeline.reader(seed=2020)) == weights
    assert train(pipeline.reader(seed=2020, workers=2)) == weights
    assert train(pipeline.reader(seed=2021)) != weights
    print(f"{train.__name__}: the same weights on a rerun and with 2 workers, and others with another seed")


def contents(batches):
    return [[(image.tobytes(), label.item()) for image, label in batch] for batch in batches]


def check_shards():
    whole = contents(pipeline.reader(seed=2020))
    first, second = (contents(pipeline.reader(seed=2020, shard=rd.Shard(rank, 2))) for rank in (0, 1))
    assert [batch for step in zip(first, second, strict=True) for batch in step] == whole
    print(f"two shards join up to the {len(whole)} batches of one process")


if __name__ == "__main__":
    paddle.set_device("cpu")
    assert contents(legacy_reader()) != contents(legacy_reader())  # by itself, each pass differs
    check_training(train_dygraph)
    paddle.enable_static()
    check_training(train_static)
    check_shards()
