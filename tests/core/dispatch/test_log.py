"""The `opreg` logger explains each new problem, and costs nothing while it is off."""

import logging

import numpy as np

import opreg
from opreg import when

DATA, GAIN = np.ones((2, 3)), np.ones(3)


def call():
    return opreg.invoke("Affine", DATA, GAIN)


def test_the_log_explains_each_new_problem_once(rivals, offer, caplog):
    offer("a.narrow", priority=20, requires=[when.power(2)])
    with caplog.at_level(logging.DEBUG, "opreg"):
        for _ in range(2):
            call()
            opreg.bind("Affine", gain=GAIN)(DATA)
    assert len(caplog.messages) == 2
    assert all("needs power 2, got 1" in message for message in caplog.messages)


def test_no_reason_is_worded_without_debug(rivals, offer, monkeypatch):
    worded, condition = [], when.power(2)
    monkeypatch.setattr(type(condition), "_refusal", lambda *arguments: worded.append(arguments))
    offer("a.narrow", priority=20, requires=[condition])
    call()
    assert not worded
