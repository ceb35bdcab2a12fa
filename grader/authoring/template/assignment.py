from torch import Tensor


def squared_error(pred: Tensor, target: Tensor) -> Tensor:
    # TODO: return the mean of the squared differences.
    return ((pred - target) ** 2).mean()
    # Your code ends here.
