"""Chunks that the first release saved. They are never made again."""

import pytest
from encoders import IMAGE, TEXT, described
from llama_cpp import mtmd_cpp as mt

PICTURE_ID = b"d71ea6cd23221bb4e165b6c0ae1a4a53a43a875b7ec002314bc1002862abe36d"


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("text", [TEXT, 4, 4, None, [259, 78, 307, 322]]), ("image", [IMAGE, 72, 12, PICTURE_ID, []])],
)
def test_chunks_of_version_1_still_load(fixtures, name, wanted):
    blob = (fixtures / f"stored/{name}-chunk.v1").read_bytes()
    chunk = mt.mtmd_input_chunk_load(blob, len(blob))
    assert chunk and described(chunk) == wanted
    mt.mtmd_input_chunk_free(chunk)
