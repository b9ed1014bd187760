"""Fine-tune the per-channel gains of a frozen network in reduced precision."""

import torch
import torch.nn.functional as F
from torch import nn

CONFIG = {"weights": torch.float32, "lr": 2e-5}


def prepare(config):
    net = nn.Sequential(nn.Linear(6, 12), nn.RMSNorm(12), nn.GELU(), nn.Linear(12, 3))
    for module in net:
        module.requires_grad_(isinstance(module, nn.RMSNorm))
    return net.to(config["weights"])


torch.manual_seed(115)
model = prepare(CONFIG)
tuned = [p for p in model.parameters() if p.requires_grad]
optimizer = torch.optim.AdamW(tuned, lr=CONFIG["lr"])

for x in torch.randn(5, 8, 6):
    logits = model(x.to(CONFIG["weights"])).float()
    F.cross_entropy(logits, x[:, :3].argmax(dim=1)).backward()
    optimizer.step()
    optimizer.zero_grad()
