from collections.abc import Iterator
from typing import Any

import torch

from grader.lab.probe import Probe, gradient, number


def loss(student: Any, probe: Probe) -> Iterator[dict[str, Any]]:
    for size in 3, 8, 50:
        pred, target = probe.rng.normal(size=(2, size)).round(1).tolist()
        leaf = torch.tensor(pred, requires_grad=True)
        result = student.squared_error(leaf.clone(), torch.tensor(target))
        yield {"input": {"pred": pred, "target": target}, "value": number(result), "gradient": gradient(result, leaf)}
