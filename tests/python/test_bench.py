"""The benchmark's arithmetic and its cache of exports. Nothing here is timed."""

from dataclasses import replace
from functools import partial

import pytest

from bench.races import Result, render
from bench.timing import Timing
from bench.work import Work


def test_the_speed_up_is_over_the_faster_peer():
    def result(ours, first, second, in_mean=True):
        peers = {"A": Timing(first, first), "B": Timing(second, second)}
        return Result(Timing(ours, ours), peers, None, Work(4e8, 2e7, 300, 40), in_mean)

    results = {"x": result(2, 4, 9), "y": result(1, 9, 8), "z": result(1, 99, 99, in_mean=False)}
    lines = render("Title", results).splitlines()
    _, _, x, y, _, mean, peaks = ([c.strip() for c in line.split("|")[1:-1]] for line in lines)
    assert [x[4], y[4], mean[4]] == ["2.00 / 2.00", "8.00 / 8.00", "4.00 / 4.00"]
    assert [x[-2:], peaks[-2:]] == [["200", "10.0"], ["300", "40.0"]]


@pytest.mark.pytorch
def test_an_export_depends_on_its_own_definition_alone(monkeypatch):
    from bench import models, networks
    from bench.exports import digest

    gpt, cnn = digest(models.GPT), digest(models.CNN)
    assert digest(replace(models.GPT, construct=partial(networks.Gpt, 4, 128, 2, 64))) != gpt
    monkeypatch.setattr(networks, "CHARACTERS", 128)
    assert digest(models.GPT) != gpt
    assert digest(models.CNN) == cnn
