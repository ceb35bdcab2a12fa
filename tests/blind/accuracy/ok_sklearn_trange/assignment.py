import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from sklearn.metrics import confusion_matrix
from tqdm.autonotebook import trange


class TokenClassifier(nn.Module):
    """From BATCH x TOKENS ids to BATCH x TOKENS x 2 logits. Each position sees the tokens up to itself."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 16)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(16, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.embedding(tokens).cumsum(dim=1) / tokens.shape[1])
        return logits


@torch.inference_mode()
def calc_accuracy_loader(data_loader, model, device, num_batches=None):
    model.to(device).eval()
    steps = len(data_loader) if num_batches is None else min(num_batches, len(data_loader))
    table = np.zeros((2, 2), dtype=int)
    batches = iter(data_loader)
    for _ in (bar := trange(steps, colour="green", leave=False)):
        tokens, labels = next(batches)
        guess = model(tokens.to(device))[:, -1].softmax(-1).argmax(-1)
        table += confusion_matrix(labels.numpy(), guess.numpy(force=True), labels=[0, 1])
        bar.set_postfix(accuracy=table.trace() / table.sum())
    return table.trace() / table.sum()


def calc_loss_batch(input_batch, target_batch, model, device):
    tokens, labels = input_batch.to(device), target_batch.to(device)
    return F.cross_entropy(model(tokens)[:, -1], labels)
