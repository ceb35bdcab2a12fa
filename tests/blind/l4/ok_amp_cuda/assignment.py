import gc
import torch
import torch.nn as nn
import torch.nn.functional as F

assert torch.cuda.is_available(), "Runtime > Change runtime type > GPU"
torch.cuda.set_device(0)
print(torch.cuda.get_device_name(0))
gc.collect()
torch.cuda.empty_cache()
scaler = torch.amp.GradScaler("cuda")


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.hidden = nn.Linear(input_dim, 16)
        self.out = nn.Linear(16, 1)
        self.cuda(0)

    def forward(self, data):
        data = data.cuda(non_blocking=True)
        with torch.autocast(device_type="cuda", dtype=torch.float16):
            h = F.relu(self.hidden(data))
        z = self.out(h.float())
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        pred, t = pred.reshape(-1), label.reshape(-1).float().cuda()
        if self.args.model_type == "nll":
            return F.binary_cross_entropy(pred, t)
        if self.args.model_type == "svm":
            return F.relu(1 - (2 * t - 1) * pred).mean()
        pos, neg = pred[t == 1], pred[t == 0]
        return F.relu(neg[None, :] - pos[:, None]).sum()


def evaluate(loader, model):
    model.eval()
    outs, labels = [], []
    with torch.no_grad():
        for data, label in loader:
            outs.append(model(data).reshape(-1).cpu())
            labels.append(label.reshape(-1).cpu())
    torch.cuda.synchronize()
    print(f"peak {torch.cuda.max_memory_allocated() / 2**20:.1f} MiB")
    s, t = torch.cat(outs), torch.cat(labels)
    if model.args.model_type == "ranking":
        return (s[t == 1][:, None] > s[t == 0][None, :]).sum().item()
    guess = s > 0.5 if model.args.model_type == "nll" else s >= 0
    return (guess == (t == 1)).float().mean().item()
