"""The report says how each chain has run, and what ended it, in the words of the model's source."""

import re

import numpy as np
import torch

import fastops
from tests.helpers import rand
from tests.models.test_found_chains import module_with


def lines_of_chains(report):
    (own,) = re.findall(r"1 Model\n((?:    .*\n)+)", str(report))
    return [re.sub(r"lines? [\d-]+", "line", line.strip()) for line in own.splitlines()]


def test_how_often_each_chain_ran_and_what_ended_it():
    def forward(self, x, is_rare=False):
        x = self.b(self.act(x) * 2)
        if is_rare:
            self.calls += 1
            x = (x.sin() + 1).cumsum(0)
        return (x.cos() * x) @ x.t()

    report = fastops.convert(model := module_with(forward), fuse=True)
    assert lines_of_chains(report) == [
        "forward, line, up to `self.b`: never called",
        "forward, line, up to `.cumsum`: never called",
        "forward, line, up to `x.cos() * x @ x.t()`: never called",
    ]
    model(rand(3, 8))
    model.act.register_forward_hook(lambda *_: None)
    for _ in range(2):
        model(rand(3, 8))
    first, second, third = lines_of_chains(report)
    assert ": fused once; as written 2 times, since a GELU with hooks" in first
    assert second.endswith(": never called")
    assert third.endswith(": fused 3 times")


def test_a_chain_that_always_falls_back_says_so():
    def forward(self, x):
        return x.sin() * self.gamma

    report = fastops.convert(model := module_with(forward).to("meta"), fuse=True)
    model(torch.ones(8, device="meta"))
    assert lines_of_chains(report) == [
        "forward, line: as written once, since a tensor is not on a CUDA device"
    ]


def test_an_obstacle_has_its_name_from_the_source():
    def forward(self, x):
        return x.t().cumsum(0)

    report = fastops.convert(module_with(forward), fuse=True)
    assert report.left[""] == "Model: it has no chain, and calls `.cumsum`"


def test_a_number_from_numpy_is_no_obstacle():
    def forward(self, x):
        return (x / np.sqrt(8)).tanh()

    report = fastops.convert(model := module_with(forward), fuse=True)
    model(rand(8))
    assert lines_of_chains(report) == ["forward, line: fused once"]


def test_a_method_that_names_its_class_excludes_nothing():
    def forward(self, x):
        return self.a(x).sin() * x

    model = module_with(forward)
    type(model).describe = lambda self: self.__class__.__name__
    assert "" in fastops.convert(model, fuse=True).fused
