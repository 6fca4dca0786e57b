"""Whatever loads the library is imported late, since `pytest_configure` must first install it."""

import contextlib

import pytest


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def load(stack, fixtures):
    from encoders import Loaded

    def load(family, files=("model.gguf", "mmproj.gguf"), **settings):
        return Loaded(stack, [fixtures / family / file for file in files], **settings)

    return load


@pytest.fixture
def media(fixtures):
    return fixtures / "vision-media"
