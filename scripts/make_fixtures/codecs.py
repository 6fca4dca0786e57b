"""Writes tests/fixtures/codecs.gguf with the `gguf` package, to test our reader and codecs.

`values` is encoded as `encoded.TYPE`. `blocks.TYPE` holds random bits, which decode to
`decoded.TYPE`. The metadata has one key of every value type, and the names of ggml's types.
"""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as ValueType

OUTPUT = Path(__file__).resolve().parents[2] / "tests/fixtures/codecs.gguf"
ENCODED = [Type.F32, Type.F16, Type.BF16, Type.Q8_0, Type.Q4_0]
DECODED = [*ENCODED, Type.Q4_K, Type.Q6_K, Type.Q2_K, Type.Q3_K, Type.Q5_K]
DECODED += [Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.IQ4_NL, Type.IQ4_XS, Type.MXFP4]
SCALARS = {
    ValueType.UINT8: 200,
    ValueType.INT8: -100,
    ValueType.UINT16: 60_000,
    ValueType.INT16: -30_000,
    ValueType.UINT32: 4_000_000_000,
    ValueType.INT32: -2_000_000_000,
    ValueType.UINT64: 2**64 - 1,
    ValueType.INT64: -(2**63),
    ValueType.FLOAT32: 1.5,
    ValueType.FLOAT64: 0.1,
    ValueType.BOOL: True,
    ValueType.STRING: "caf\u00e9",
}


def awkward_values(random: np.random.Generator) -> np.ndarray:
    """Rows of one 32-value block each, with the cases where encoders tend to differ."""
    rows = [random.normal(size=32) * 10.0**power for power in range(-9, 4) for _ in range(2)]
    rows += [np.zeros(32), np.full(32, -0.0), np.full(32, 3.0)]
    # The first value makes the scale exactly 1, so the rest lie on and next to rounding ties.
    for peak, ties in [(127, np.arange(-15.5, 15)), (-8, np.arange(-7.5, 8, 0.5))]:
        ties = ties.astype(np.float32)
        for near in [ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)]:
            rows.append(np.concatenate([[peak], near]))
    # The largest magnitude with both signs, in both orders.
    rows += [np.linspace(-1, 1, 32), np.linspace(1, -1, 32)]
    # Ties for f16 and bf16.
    rows += [1 + np.arange(32) / 2**11, 1 + np.arange(32) / 2**8]
    return np.array(rows, dtype=np.float32)


def random_blocks(random: np.random.Generator, kind: Type) -> np.ndarray:
    """Two rows of 512 values. Blocks are drawn again until they decode to finite numbers."""
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks: list[np.ndarray] = []
    while len(blocks) * block_len < 1024:
        block = random.integers(256, size=block_bytes, dtype=np.uint8)
        if kind == Type.MXFP4 and len(blocks) < 3:
            block[0] = len(blocks)  # Both subnormal scales, and the smallest normal one.
        with np.errstate(invalid="ignore", over="ignore"):
            if np.isfinite(gguf.dequantize(block, kind)).all():
                blocks.append(block)
    return np.concatenate(blocks).reshape(2, -1)


def main() -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(OUTPUT, "codecs")
    for value_type, value in SCALARS.items():
        name = value_type.name.lower()
        writer.add_key_value(f"one.{name}", value, value_type)
        writer.add_key_value(f"two.{name}", [value, value], ValueType.ARRAY, value_type)
    writer.add_array("types.ids", [int(kind) for kind in Type])
    writer.add_array("types.names", [kind.name for kind in Type])

    values = awkward_values(random)
    writer.add_tensor("values", values)
    for kind in ENCODED:
        writer.add_tensor(f"encoded.{kind.name}", gguf.quantize(values, kind), raw_dtype=kind)
    for kind in DECODED:
        blocks = random_blocks(random, kind)
        writer.add_tensor(f"blocks.{kind.name}", blocks, raw_dtype=kind)
        writer.add_tensor(f"decoded.{kind.name}", gguf.dequantize(blocks, kind))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
