"""The toolkit's Adam against `torch.optim.Adam`."""

import pytest
import torch

from grader.lab.adam import Adam


def split_matrix():
    matrix = torch.randn(6, 4)
    return [matrix[:, :1], matrix[:, 1:], matrix[0]]


TENSORS = {
    "column": lambda: [torch.randn(6, 3)[:, :1]],
    "transposed": lambda: [torch.randn(3, 6).t(), torch.randn(2)],
    "channels_last": lambda: [torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last)],
    "shared_memory": split_matrix,
    "mixed_dtypes": lambda: [torch.randn(3).to(dtype) for dtype in (torch.float32, torch.float64, torch.bfloat16)],
    "complex": lambda: [torch.randn(3, dtype=torch.complex64)],
    "scalar": lambda: [torch.randn(())],
}


def compute_loss(parameters):
    terms = [(parameter - torch.randn(parameter.shape)).abs().square().sum().float() for parameter in parameters]
    return sum(terms)


def assert_same_updates(create_tensors, loss_function):
    results = []
    for is_stock in True, False:
        torch.manual_seed(0)
        model = torch.nn.ParameterList(create_tensors())
        stock = torch.optim.Adam(model.parameters(), lr=0.1, weight_decay=0.01)
        adam = Adam(model, 0.1, 0.01)
        for step in range(6):
            if is_stock:
                stock.zero_grad()
                loss_function(model, step).backward()
                stock.step()
            else:
                adam.step(loss_function(model, step))
        results.append(list(model))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("layout", TENSORS)
def test_update_matches_stock_adam(layout):
    assert_same_updates(TENSORS[layout], lambda model, _: compute_loss(model))


def test_step_count_is_per_parameter():
    assert_same_updates(
        lambda: [torch.randn(3), torch.randn(3)], lambda model, step: compute_loss(model[: 1 + step % 2])
    )


def test_gradient_with_other_strides():
    def transpose_gradient(parameter):
        parameter.grad = parameter.grad.t().contiguous().t()

    def compute_loss_with_hook(model, step):
        if step == 0:
            model[0].register_post_accumulate_grad_hook(transpose_gradient)
        return compute_loss(model)

    assert_same_updates(lambda: [torch.randn(3, 5)], compute_loss_with_hook)


def test_expanded_parameter_raises_like_stock_adam():
    model = torch.nn.ParameterList([torch.zeros(1).expand(4)])
    with pytest.raises(RuntimeError, match="single memory location"):
        Adam(model, 0.1).step(compute_loss(model))
    assert torch.is_grad_enabled()
