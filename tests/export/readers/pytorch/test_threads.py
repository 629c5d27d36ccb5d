import torch
from torch import nn

import edge_gru


def test_a_module_is_run_on_one_thread_and_the_callers_count_is_kept():
    seen = set()

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(3, 4, batch_first=True)

        def forward(self, x):
            seen.add(torch.get_num_threads())
            return self.gru(x)[0]

    before = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(2)
    try:
        edge_gru.export(Net().eval())
        assert (seen, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)
