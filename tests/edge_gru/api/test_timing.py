"""What `bench` times beside the INT8 model. No test reads a time."""

from functools import partial

import pytest
import torch

import edge_gru
from edge_gru.reports import speed_text
from front_door import Net

pytestmark = pytest.mark.usefixtures("here")


def test_the_users_own_module_is_timed_on_as_many_threads(capsys, request):
    seen = []

    class Watched(Net):
        def forward(self, x):
            seen.append((tuple(x.shape), torch.get_num_threads(), torch.is_grad_enabled()))
            print("called")
            return super().forward(x)

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    found = edge_gru.bench("classifier.egru", Watched(), batch=6, length=17, seconds=0)
    assert seen[-1] == ((6, 17, 4), 1, False)
    assert (found.fp32_runtime, found.notes) == ("PyTorch module", ())
    assert (torch.get_num_threads(), capsys.readouterr().out) == (3, "")


def test_a_size_that_the_source_cannot_take_has_no_figure():
    class OneAtATime(Net):
        def forward(self, x):
            return self.fc(self.gru(x, torch.zeros(1, 1, 16))[0][:, -1])

    found = edge_gru.bench("classifier.egru", OneAtATime(), batch=[1, 4], seconds=0)
    assert [row.fp32_steps_per_second is None for row in found.rows] == [False, True]
    assert "a batch of 4" in found.notes[0]
    assert speed_text.throughput_table(found)[-1][-2:] == ["-", "-"]


def test_weights_alone_cannot_be_timed():
    found = edge_gru.bench("classifier.egru", "classifier.pth", batch=1, seconds=0)
    assert (found.fp32_runtime, found.fp32_latency) == (None, None)
    assert "only weights" in found.notes[0]
