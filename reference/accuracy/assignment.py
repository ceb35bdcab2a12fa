"""Accuracy and loss of a spam classifier. Write your code in the parts marked TODO, and change nothing else."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

Loader = DataLoader[tuple[Tensor, ...]]


class TokenClassifier(nn.Module):
    """From BATCH x TOKENS ids to BATCH x TOKENS x 2 logits. Each position sees the tokens up to itself."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 16)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(16, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.embedding(tokens).cumsum(dim=1) / tokens.shape[1])
        return logits


def calc_accuracy_loader(
    data_loader: Loader, model: nn.Module, device: torch.device, num_batches: int | None = None
) -> float:
    """The share of examples classified rightly in the first `num_batches` batches, or in all of them if None."""
    # TODO: on `device`, in evaluation mode and without gradients, predict from the last token's logits.
    model.eval()
    correct = examples = 0
    with torch.no_grad():
        for index, (inputs, targets) in enumerate(data_loader):
            if num_batches is not None and index >= num_batches:
                break
            inputs, targets = inputs.to(device), targets.to(device)
            predicted = model(inputs)[:, -1, :].argmax(dim=-1)
            correct += (predicted == targets).sum().item()
            examples += len(targets)
    return correct / examples
    # Your code ends here.


def calc_loss_batch(input_batch: Tensor, target_batch: Tensor, model: nn.Module, device: torch.device) -> Tensor:
    """The loss that fine-tuning minimises."""
    # TODO: on `device`, return the mean cross-entropy of the last token's logits.
    input_batch, target_batch = input_batch.to(device), target_batch.to(device)
    logits = model(input_batch)[:, -1, :]
    return nn.functional.cross_entropy(logits, target_batch)
    # Your code ends here.


def train(data_loader: Loader, model: nn.Module, device: torch.device, epochs: int = 3) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    model.train()
    for _ in range(epochs):
        for input_batch, target_batch in data_loader:
            optimizer.zero_grad()
            torch.autograd.backward(calc_loss_batch(input_batch, target_batch, model, device))
            optimizer.step()


if __name__ == "__main__":
    table = torch.from_numpy(np.loadtxt("dataset.csv", dtype=np.int64, delimiter=",", skiprows=1))
    tokens, labels, cut = table[:, 1:-1], table[:, -1], len(table) * 4 // 5
    training = DataLoader(TensorDataset(tokens[:cut], labels[:cut]), batch_size=64, shuffle=True)
    validation = DataLoader(TensorDataset(tokens[cut:], labels[cut:]), batch_size=64)

    torch.manual_seed(123)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = TokenClassifier(int(tokens.max()) + 1).to(device)
    print("Validation accuracy before:", calc_accuracy_loader(validation, model, device))
    if calc_loss_batch(tokens[:8], labels[:8], model, device) is None:
        raise SystemExit("Write calc_loss_batch to go on to fine-tuning.")
    train(training, model, device)
    print("Training accuracy, on 10 batches:", calc_accuracy_loader(training, model, device, num_batches=10))
    print("Validation accuracy after:", calc_accuracy_loader(validation, model, device))
