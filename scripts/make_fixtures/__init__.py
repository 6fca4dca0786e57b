"""Builds tests/fixtures, whose README says which module makes what. From the repository's root:

    PYTHONPATH=scripts python -m make_fixtures.llama LLAMA_CPP_SOURCE [--only NAME ...]

All need torch, transformers, sentencepiece and protobuf, and those that make models need
llama.cpp's source for its GGUF converter. A module's own description names what else it needs.
"""
