"""Train a student by self-distillation from a centred, sharpened teacher."""

import torch
import torch.nn.functional as F
from torch import nn


def network():
    last = nn.utils.parametrizations.weight_norm(nn.Linear(6, 8, bias=False))
    last.parametrizations.weight.original0.data.fill_(1)
    last.parametrizations.weight.original0.requires_grad = False
    return nn.Sequential(nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 6)), last)


torch.manual_seed(62)
student, teacher = network(), network().requires_grad_(False)
teacher.load_state_dict(student.state_dict())
opt = torch.optim.AdamW([p for p in student.parameters() if p.requires_grad], lr=1e-2)
centre = torch.zeros(1, 8)

for step, x in enumerate(torch.randn(5, 4, 5)):
    crops = torch.cat([x + 0.2 * torch.randn_like(x) for _ in range(3)])
    raw = teacher(crops[:8])
    targets = F.softmax((raw - centre) / 0.04, dim=-1).detach().chunk(2)
    outputs = (student(crops) / 0.1).log_softmax(-1).chunk(3)
    pairs = [(q, p) for i, q in enumerate(targets) for j, p in enumerate(outputs) if i != j]
    opt.zero_grad()
    (sum(-(q * p).sum(-1).mean() for q, p in pairs) / len(pairs)).backward()
    nn.utils.clip_grad_norm_(student.parameters(), 3.0)
    if step < 1:
        for p in student[1].parameters():
            p.grad = None
    opt.step()
    centre = 0.9 * centre + 0.1 * raw.mean(0, keepdim=True)
    for s, t in zip(student.parameters(), teacher.parameters()):
        t.data.mul_(0.99).add_(0.01 * s.detach().data)
