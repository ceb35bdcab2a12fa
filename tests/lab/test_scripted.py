"""A `Scripted` model returns its logits however the student's code reshapes or casts the inputs."""

import pytest
import torch

from grader.lab.scripted import Scripted

LOGITS = [[2.0, 0, 1], [0, 1, 3], [0.5, 2, 1], [1, 0, 0], [0, 0, 1]]
TRANSFORMS = {
    "unchanged": lambda x: x,
    "reshape": lambda x: x.reshape(len(x), -1),
    "flatten": lambda x: x.flatten(1),
    "flatten_layer": torch.nn.Flatten(),
    "cast": lambda x: x.float().view(x.size(0), -1),
    "add_channel": lambda x: x.unsqueeze(1),
}


@pytest.mark.parametrize("input_shape", [None, (3, 4, 4)])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transformed_batches_give_the_logits(transform, input_shape):
    model = Scripted(LOGITS, [0, 0, 0, 1, 2], input_shape)
    assert torch.cat([model(transform(inputs)) for inputs, _ in model.loader(4)]).tolist() == LOGITS
    assert model(model.inputs[2]).tolist() == LOGITS[2]
