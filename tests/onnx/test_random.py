"""Seeded random models beside the runtime's CPU. Their first axis has any size.

The numbers stay small and whole, so the results have to be the same exactly.
"""

import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import IS_THOROUGH, assert_agrees, in_process, model_of, session

SCALE = 8 if IS_THOROUGH else 1
TYPES = [1, 1, 1, 6, 7]


class Builder:
    """Each value is a name, an ONNX type, and its sizes after the first."""

    def __init__(self, seed):
        self.dice, self.nodes, self.weights = random.Random(seed), [], []
        self.inputs = [(f"x{at}", self.dice.choice(TYPES), self.sizes()) for at in range(2)]
        self.values = list(self.inputs)
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(14):
            x = self.dice.choice(self.values[-4:])
            made = self.dice.choice(steps)(*x)
            if made and np.prod(made[2]) < 2000 and len(made[2]) < 5:
                self.values.append(made)

    def sizes(self):
        return [self.dice.choice([1, 2, 3, 4, 9, 70]) for _ in range(self.dice.randint(1, 2))]

    def numbers(self, kind, shape):
        drawn = np.random.default_rng(self.dice.getrandbits(32)).integers(-4, 5, shape)
        return np.asarray(drawn, helper.tensor_dtype_to_np_dtype(kind))

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op, *inputs, **attributes):
        names = [it if isinstance(it, str) else self.constant(it) for it in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def bounded(self, x, kind):
        clipped = self.node("Clip", self.node("Cast", x, to=1), np.float32(-50), np.float32(50))
        return self.node("Cast", clipped, to=kind)

    def axis(self, sizes):
        return self.dice.randint(1, len(sizes))

    def add_binary(self, x, kind, sizes):
        others = [name for name, *rest in self.values if rest == [kind, sizes]]
        shape = [self.dice.choice([1, size]) for size in sizes][self.dice.randint(0, len(sizes)) :]
        other = self.dice.choice([self.dice.choice(others), self.numbers(kind, shape)])
        op = self.dice.choice(["Add", "Sub", "Mul", "Max", "Min", "Less"])
        y = self.node(op, *self.dice.sample([x, other], 2))
        y = self.node("Where", y, other, x) if op == "Less" else y
        return (self.bounded(y, kind) if op == "Mul" else y), kind, sizes

    add_binary_again = add_binary

    def add_unary(self, x, kind, sizes):
        return self.node(self.dice.choice(["Neg", "Abs", "Sign"]), x), kind, sizes

    def add_cast(self, x, _, sizes):
        through, kind = self.dice.choice([3, 9, 10]), self.dice.choice(TYPES)
        return self.node("Cast", self.bounded(x, through), to=kind), kind, sizes

    def add_fallback(self, x, kind, sizes):
        return self.node("Cast", self.node("Cast", x, to=11), to=kind), kind, sizes

    def add_transpose(self, x, kind, sizes):
        order = self.dice.sample(range(1, len(sizes) + 1), len(sizes))
        return self.node("Transpose", x, perm=[0, *order]), kind, [sizes[at - 1] for at in order]

    def add_slice(self, x, kind, sizes):
        axis, step = self.axis(sizes), self.dice.choice([1, 2, -1, -3])
        start, end = self.dice.randrange(sizes[axis - 1]), 1 << 40 if step > 0 else -(1 << 40)
        new = list(sizes)
        new[axis - 1] = len(range(sizes[axis - 1])[start::step])
        return self.node("Slice", x, [start], [end], [axis], [step]), kind, new

    def add_reshape(self, x, kind, sizes):
        total = int(np.prod(sizes))
        first = self.dice.choice([n for n in range(1, total + 1) if total % n == 0])
        new = self.dice.choice([[first, total // first], [first, 1, total // first], [total]])
        batch = self.node("Unsqueeze", self.node("Gather", self.node("Shape", x), 0), [0])
        shape = self.node("Concat", batch, new, axis=0)
        return self.node("Reshape", x, shape, allowzero=1), kind, new

    def add_expand(self, x, kind, sizes):
        new = [3 if size == 1 else size for size in sizes]
        return self.node("Expand", x, new), kind, new

    def add_longer_axis(self, x, kind, sizes):
        axis, new = self.axis(sizes), list(sizes)
        size, op = sizes[axis - 1], self.dice.choice(["Concat", "Tile", "Gather", "Pad"])
        new[axis - 1] *= 2
        if op == "Concat":
            return self.node(op, self.node("Neg", x), x, axis=axis), kind, new
        if op == "Tile":
            return self.node(op, x, [1 + (at == axis) for at in range(len(new) + 1)]), kind, new
        if op == "Gather":
            indices = [self.dice.randrange(-size, size) for _ in range(2 * size)]
            return self.node(op, x, indices, axis=axis), kind, new
        mode = self.dice.choice(["constant", "edge", "wrap"] + ["reflect"] * (size > 2))
        return self.node(op, x, [size // 2, size - size // 2], "", [axis], mode=mode), kind, new

    def add_reduction(self, x, kind, sizes):
        axes = self.dice.sample(range(1, len(sizes) + 1), self.axis(sizes))
        new = [1 if at + 1 in axes else size for at, size in enumerate(sizes)]
        op = self.dice.choice(["ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1"])
        return self.bounded(self.node(op, x, axes), kind), kind, new

    def add_along_axis(self, x, kind, sizes):
        axis, flag, new = self.axis(sizes), self.dice.randint(0, 1), list(sizes)
        if self.dice.random() < 0.5:
            sums = self.node("CumSum", x, axis, reverse=flag, exclusive=self.dice.randint(0, 1))
            return self.bounded(sums, kind), kind, sizes
        new[axis - 1] = 1
        op, floats = self.dice.choice(["ArgMax", "ArgMin"]), self.node("Cast", x, to=1)
        return self.node(op, floats, axis=axis, select_last_index=flag), 7, new

    def add_product(self, x, _, sizes):
        x, n = self.node("Cast", x, to=1), self.dice.choice([1, 5, 20])
        if len(sizes) > 1 and self.dice.random() < 0.5:
            order = [*range(len(sizes) - 1), len(sizes), len(sizes) - 1]
            other, n = self.node("Transpose", x, perm=order), sizes[-2]
        else:
            other = self.numbers(1, [sizes[-1], n])
        return self.bounded(self.node("MatMul", x, other), 1), 1, [*sizes[:-1], n]

    def add_window(self, x, _, sizes):
        if len(sizes) in (2, 3):
            axes, x = len(sizes) - 1, self.node("Cast", x, to=1)
            filters = self.numbers(1, [2, sizes[0], *[3] * axes])
            y = self.node("Relu", self.node("Conv", x, filters, pads=[1] * 2 * axes))
            y = self.node("MaxPool", y, kernel_shape=[2] * axes, auto_pad="SAME_LOWER")
            return self.bounded(y, 1), 1, [2, *sizes[1:]]

    def model(self):
        def described(values):
            return [helper.make_tensor_value_info(x, kind, ["n", *s]) for x, kind, s in values]

        outputs = self.values[2:][::-3]
        model = model_of(self.nodes, described(self.inputs), described(outputs), self.weights)
        onnx.checker.check_model(model)
        return model

    def feed(self, batch):
        return {name: self.numbers(kind, [batch, *sizes]) for name, kind, sizes in self.inputs}


def agree(device, first, count):
    for seed in range(first, first + count):
        builder = Builder(seed)
        model = builder.model()
        ours = session(model, device, fallback=True, optimise=seed % 3 == 0)
        try:
            feeds = [builder.feed(batch) for batch in builder.dice.sample([1, 2, 5], 2)]
            assert_agrees(ours, model, feeds, rtol=0, atol=0)
        except Exception as error:
            raise AssertionError(f"seed {seed}: {onnx.printer.to_text(model.graph)}") from error


@pytest.mark.parametrize(
    ("device", "first", "count"), [("host", 0, 12), ("sim", 0, 12), ("opencl", 500, 2)]
)
def test_random_models_agree_on(device, first, count):
    agree(device, first, count * SCALE)


def test_random_models_have_no_race_or_stray_access_on_oclgrind(oclgrind):
    # Its optimiser makes calls of `llvm.abs`, which its interpreter lacks.
    variables = oclgrind | {"OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable"}
    in_process(agree, "opencl", 1000, 2 * SCALE, **variables)


def test_random_models_agree_on_the_stand_in_for_cuda(stand_in):
    in_process(agree, "cuda", 2000, 3 * SCALE, **stand_in)
