"""Trains a small ERFNet-shaped network on generated road scenes and writes the example's files."""

import argparse
import operator
from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from PIL import Image
from torch import Tensor, fx, nn

# isort: split
from scenes import HEIGHT, LABELS, WIDTH, Bytes, Floats, scene

# Training takes the seeds from HELD_OUT up, so it never sees a scene that is scored or shipped.
HELD_OUT = 200
EXAMPLE_SEED = 6
BATCH = 2
# Markings and vehicles cover few pixels, and a short run would neglect them.
CLASS_WEIGHTS = (1.0, 1.0, 1.0, 2.0, 2.0)
# ERFNet's blocks are as wide inside as outside; at 128 channels, one such block alone would take 790 kB.
INNER = 16


class Downsampler(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs - inputs, 3, stride=2, padding=1)
        self.pool = nn.MaxPool2d(2, stride=2)
        self.norm = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.relu(self.norm(torch.cat([self.conv(x), self.pool(x)], 1)))


class NonBottleneck1d(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv1_3x1 = nn.Conv2d(channels, INNER, (3, 1), padding=(1, 0))
        self.relu1 = nn.ReLU()
        self.conv2_1x3 = nn.Conv2d(INNER, channels, (1, 3), padding=(0, 1))
        self.norm2 = nn.BatchNorm2d(channels)
        self.relu2 = nn.ReLU()
        self.conv3_3x1 = nn.Conv2d(channels, INNER, (3, 1), padding=(dilation, 0), dilation=(dilation, 1))
        self.relu3 = nn.ReLU()
        self.conv4_1x3 = nn.Conv2d(INNER, channels, (1, 3), padding=(0, dilation), dilation=(1, dilation))
        self.norm4 = nn.BatchNorm2d(channels)
        self.relu4 = nn.ReLU()
        # Starting near the identity shortens training.
        nn.init.constant_(self.norm4.weight, 0.2)

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu2(self.norm2(self.conv2_1x3(self.relu1(self.conv1_3x1(x)))))
        y = self.norm4(self.conv4_1x3(self.relu3(self.conv3_3x1(y))))
        return self.relu4(x + y)


def upsampler(inputs: int, outputs: int) -> nn.Module:
    deconv = nn.ConvTranspose2d(inputs, outputs, 3, stride=2, padding=1, output_padding=1)
    return nn.Sequential(OrderedDict(deconv=deconv, norm=nn.BatchNorm2d(outputs), relu=nn.ReLU()))


def network() -> nn.Module:
    """The first batch norm absorbs the scale of raw 0..255 pixels, so the input needs no preprocessing."""
    return nn.Sequential(
        OrderedDict(
            down1=Downsampler(3, 16),
            down2=Downsampler(16, 32),
            encode=NonBottleneck1d(32),
            # In FP16, 128 channels at width 64 overflow the DLA's convolution buffer at dilation 16 but not at 8.
            down3=Downsampler(32, 128),
            dilated2=NonBottleneck1d(128, 2),
            dilated4=NonBottleneck1d(128, 4),
            dilated8=NonBottleneck1d(128, 8),
            dilated16=NonBottleneck1d(128, 16),
            up1=upsampler(128, 16),
            decode=NonBottleneck1d(16),
            up2=upsampler(16, 16),
            classify=nn.ConvTranspose2d(16, len(LABELS), 2, stride=2),
        )
    )


def batch(step: int) -> tuple[Tensor, Tensor]:
    """Whole scenes: on a small crop, the outer taps of the most dilated layers would see only padding."""
    pictures, classes = zip(*(scene(HELD_OUT + step * BATCH + i) for i in range(BATCH)), strict=True)
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).float(), torch.from_numpy(np.stack(classes)).long()


def train(steps: int) -> nn.Module:
    torch.manual_seed(0)
    model = network().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=steps, pct_start=0.15)
    criterion = nn.CrossEntropyLoss(torch.tensor(CLASS_WEIGHTS))
    for step in range(steps):
        # Statistics of so small a batch are noisy, so the last steps learn against the stored ones, as inference does.
        model.train(step < 0.7 * steps)
        pictures, classes = batch(step)
        loss = criterion(model(pictures), classes)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", flush=True)
    return model.eval()


def describe(layer: nn.Module) -> tuple[str, tuple[str, ...], dict[str, object]]:
    """A layer's ONNX operator, the names of its weights in ONNX's order, and its attributes."""
    if isinstance(layer, nn.ReLU):
        return "Relu", (), {}
    if isinstance(layer, nn.MaxPool2d):
        return "MaxPool", (), {"kernel_shape": [layer.kernel_size] * 2, "strides": [layer.stride] * 2}
    if isinstance(layer, nn.BatchNorm2d):
        return "BatchNormalization", ("weight", "bias", "running_mean", "running_var"), {"epsilon": layer.eps}
    window = {
        "kernel_shape": layer.kernel_size,
        "strides": layer.stride,
        "pads": layer.padding * 2,
        "dilations": layer.dilation,
    }
    if isinstance(layer, nn.Conv2d):
        return "Conv", ("weight", "bias"), window
    if isinstance(layer, nn.ConvTranspose2d):
        return "ConvTranspose", ("weight", "bias"), {**window, "output_padding": layer.output_padding}
    raise TypeError(f"cannot export {layer}")


def export(model: nn.Module, path: Path) -> None:
    """Writes the graph directly: torch.onnx would fold the batch norms, rename the weights and embed source paths."""
    first, *steps, last = fx.symbolic_trace(model).graph.nodes
    tensors = {first: "image"}
    nodes, weights = [], []
    for step in steps:
        inputs = [tensors[source] for source in step.all_input_nodes]
        if step.op == "call_module":
            name, layer = step.target, model.get_submodule(step.target)
            op_type, keys, attributes = describe(layer)
            for key in keys:
                inputs.append(f"{name}.{key}")
                weights.append(numpy_helper.from_array(getattr(layer, key).detach().numpy(), inputs[-1]))
        else:
            op_type = {operator.add: "Add", torch.cat: "Concat"}[step.target]
            attributes = {"axis": 1} if op_type == "Concat" else {}
            name = f"{inputs[-1].partition('.')[0]}.{op_type.lower()}"
        tensors[step] = "scores" if step in last.all_input_nodes else name
        node = helper.make_node(op_type, inputs, [tensors[step]], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        nodes.append(node)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, HEIGHT, WIDTH])
    scores = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, len(LABELS), HEIGHT, WIDTH])
    graph = helper.make_graph(nodes, "road", [image], [scores], weights)
    proto = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.checker.check_model(proto, full_check=True)
    onnx.save(proto, path)


def class_iou(session: onnxruntime.InferenceSession, scenes: list[tuple[Bytes, Bytes]]) -> Floats:
    """Each class's intersection over union, with the pixels of all the scenes pooled."""
    count = len(LABELS)
    confusion = np.zeros((count, count))
    for picture, classes in scenes:
        (scores,) = session.run(["scores"], {"image": picture.transpose(2, 0, 1)[None].astype(np.float32)})
        pairs = scores[0].argmax(0) * count + classes
        confusion += np.bincount(pairs.ravel(), minlength=count * count).reshape(count, count)
    hits = confusion.diagonal()
    return hits / (confusion.sum(0) + confusion.sum(1) - hits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2200, help="training steps (default: %(default)s)")
    parser.add_argument(
        "--out", type=Path, default=Path(__file__).parent, help="folder to write to (default: this one)"
    )
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    # One thread keeps the order of the sums, and so the weights, independent of the number of cores.
    torch.set_num_threads(1)
    export(train(args.steps), args.out / "road.onnx")

    picture, classes = scene(EXAMPLE_SEED)
    Image.fromarray(picture).save(args.out / "road.png", optimize=True)
    Image.fromarray(classes).save(args.out / "road_truth.png", optimize=True)
    (args.out / "labels.txt").write_text("".join(f"{label}\n" for label in LABELS))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(args.out / "road.onnx", options, providers=["CPUExecutionProvider"])
    held_out = [scene(seed) for seed in range(HELD_OUT)]
    for title, scenes in ((f"{HELD_OUT} held-out scenes", held_out), ("road.png", [(picture, classes)])):
        iou = class_iou(session, scenes)
        each = ", ".join(f"{label} {value:.3f}" for label, value in zip(LABELS, iou, strict=True))
        print(f"{title}: mean IoU {iou.mean():.3f} ({each})")


if __name__ == "__main__":
    main()
