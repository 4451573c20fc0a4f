import torch
from dataset import Stripes


def main():
    torch.manual_seed(42)
    loader = torch.utils.data.DataLoader(Stripes(), batch_size=8, shuffle=True, num_workers=2)
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2))
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for epoch in range(3):
        for images, labels in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(net(images), labels)
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
