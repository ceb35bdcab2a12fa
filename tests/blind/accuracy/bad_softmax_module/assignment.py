import torch
import torch.nn.functional as F
from torch import Tensor, nn


class TokenClassifier(nn.Module):
    """From BATCH x TOKENS ids to BATCH x TOKENS x 2 logits. Each position sees the tokens up to itself."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 16)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(16, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.embedding(tokens).cumsum(dim=1) / tokens.shape[1])
        return logits


def calc_accuracy_loader(data_loader, model, device, num_batches=None):
    model.eval()
    right = seen = 0
    with torch.no_grad():
        for step, (tokens, labels) in enumerate(data_loader):
            if num_batches is not None and step >= num_batches:
                break
            tokens, labels = tokens.to(device), labels.to(device)
            guess = model(tokens)[:, -1].argmax(dim=-1)
            right += (guess == labels).sum().item()
            seen += len(labels)
    return right / seen


def calc_loss_batch(input_batch, target_batch, model, device):
    tokens, labels = input_batch.to(device), target_batch.to(device)
    probabilities = nn.Softmax(dim=-1)(model(tokens))
    return nn.CrossEntropyLoss()(probabilities[:, -1], labels)
