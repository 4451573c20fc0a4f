import paddle
from dataset import Stripes


def build_loader():
    return paddle.io.DataLoader(Stripes(), batch_size=8, shuffle=True)


def train():
    paddle.seed(0)
    loader = build_loader()
    net = paddle.nn.Sequential(paddle.nn.Flatten(), paddle.nn.Linear(64, 2))
    optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
    for epoch in range(3):
        for images, labels in loader:
            optimizer.clear_grad()
            loss = paddle.nn.functional.cross_entropy(net(images), labels)
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")


if __name__ == "__main__":
    train()
