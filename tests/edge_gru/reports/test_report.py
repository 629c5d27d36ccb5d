from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import onnx
import pytest
import torch

import edge_gru
from edge_gru.accuracy.results import ClampCost, MetricChange
from edge_gru.reports import page as render
from edge_gru.reports.verdict import verdict
from front_door import AWKWARD_NAMES, Net, cli, cli_json

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture(autouse=True)
def _brief_timing(monkeypatch):
    monkeypatch.setattr(render, "_SECONDS", 0)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_the_page_leads_with_the_verdict_and_needs_no_other_file():
    found = cli_json("report", "classifier.egru", "--data", "classifier.npz", "--reference", "classifier.pth")
    page = Page("report.html")
    headings = [
        "INT8 matches FP32",
        f"{found['snr_db']:.1f} dB",
        "FP32 and INT8 outputs",
        "Error per layer",
        "Error over time",
        "Memory against batch size",
        "Speed against batch size",
        "What was done to each tensor",
    ]
    places = [page.text.index(heading) for heading in headings]
    assert places == sorted(places)
    assert page.tags.count("svg") == 8
    assert all(link.startswith("#") for link in page.links)


def test_names_stay_text():
    name = "<img src=x onerror=\"a()\"> '模型'.egru"
    edge_gru.export(
        "classifier.pth", name, layers="gru,last,fc", classes=[" ".join(AWKWARD_NAMES) + end for end in "abc"]
    )
    cli("report", name, "--data", "classifier.npz", "-o", "page.html")
    page = Page("page.html")
    assert not {"script", "img"} & set(page.tags)
    assert all(text in page.text for text in [name, *AWKWARD_NAMES])


def test_a_missed_threshold_is_status_1_and_still_gets_its_page():
    cli("report", "assumed.egru", "--data", "series.npz", "--min-snr", 140, status=1)
    text = Page("report.html").text
    assert text.index("A threshold was missed") < text.index("This forward pass is assumed")


def test_the_page_says_when_it_has_only_our_reading_of_the_weights():
    edge_gru.report("series.egru", "x.npy", "series.pth")
    assert "both sides are wrong alike" in Page("report.html").text


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data", "m.egru", "x.npy"])
def test_the_page_never_replaces_a_file_that_it_was_made_from(name):
    torch.onnx.export(Net(), (torch.zeros(1, 9, 4),), "m.onnx", dynamo=False)
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="m.onnx.data")
    edge_gru.export("m.onnx", "m.egru")
    before = Path(name).read_bytes()
    with pytest.raises(edge_gru.EdgeGruError, match="would overwrite"):
        edge_gru.report("m.egru", "x.npy", "m.onnx", output=name)
    assert Path(name).read_bytes() == before


def test_each_output_gets_its_chart():
    edge_gru.report(edge_gru.load("heads.egru"), "heads.npz", output="page.html")
    assert Page("page.html").tags.count("svg") == 10


@pytest.mark.parametrize(
    ("change", "level", "words"),
    [
        ({}, "good", "matches"),
        ({"snr_db": 39}, "good", "matches"),
        ({"snr_db": 30}, "doubtful", "strays"),
        ({"failures": ("missed",)}, "bad", "does not match"),
        ({"against": "reading"}, "good", "reading of the weights"),
        ({"forward_assumed": True}, "good", "matches"),
        ({"forward_assumed": True, "against": "reading"}, "doubtful", "not confirmed"),
        ({"reference_snr_db": 5, "failures": ("differs",)}, "bad", "expected outputs"),
        ({"snr_db": 3, "gate_clamp": ClampCost(0.01, 0.99, 3, 50, 3)}, "doubtful", "gate clamp"),
        ({"metrics": (MetricChange("rmse", 1, 1.02, 2, (1, 3)),)}, "doubtful", "less well"),
        ({"metrics": (MetricChange("rmse", 1, 1.02, 2, (-1, 5)),)}, "good", "matches"),
    ],
)
def test_the_verdict_is_good_only_when_all_is(change, level, words):
    found = verdict(replace(edge_gru.check("series.egru", "series.npz", "series.pth"), **change))
    assert (found.level, words in found.headline) == (level, True)
