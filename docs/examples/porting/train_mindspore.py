import mindspore as ms
from dataset import Stripes

data = ms.dataset.GeneratorDataset(Stripes(), ["image", "label"], shuffle=True).batch(8)
net = ms.nn.SequentialCell(ms.nn.Flatten(), ms.nn.Dense(64, 2))
optimizer = ms.nn.SGD(net.trainable_params(), 0.1)
loss_and_gradients = ms.value_and_grad(
    lambda images, labels: ms.ops.cross_entropy(net(images), labels.astype(ms.int32)),
    None,
    optimizer.parameters,
)
for epoch in range(3):
    for batch in data.create_dict_iterator(num_epochs=1):
        loss, gradients = loss_and_gradients(batch["image"], batch["label"])
        optimizer(gradients)
    print(f"epoch {epoch}: loss {float(loss):.4f}")
