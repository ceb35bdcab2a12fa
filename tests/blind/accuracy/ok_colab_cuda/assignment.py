%%capture
!pip install -q transformers \
    datasets
gpu_info = !nvidia-smi -L
from google.colab import files
uploaded = files.upload()
import torch
import torch.nn.functional as F
from torch import Tensor, nn

#@title Settings
SEED = 123  #@param {type:"integer"}
torch.manual_seed(SEED)


def move(device, *tensors):
    if torch.device(device).type == "cuda":
        return [t.cuda(non_blocking=True) for t in tensors]
    return tensors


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
            tokens, labels = move(device, tokens, labels)
            guess = model(tokens)[:, -1].argmax(dim=-1)
            right += (guess == labels).sum().item()
            seen += len(labels)
    return right / seen


def calc_loss_batch(input_batch, target_batch, model, device):
    tokens, labels = move(device, input_batch, target_batch)
    return F.cross_entropy(model(tokens)[:, -1], labels)
