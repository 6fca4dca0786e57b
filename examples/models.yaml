# Three models on one server. The first loads at start-up, and the others when a request names them.
#
#     tokenmill serve --config examples/models.yaml

version: 1

# When a model does not fit beside the others, the one that has been idle longest leaves.
memory_limit: 4GiB

# Settings at the top are the defaults of every model.
quant: q8_0
ctx: 2048

models:
  - model: HuggingFaceTB/SmolLM2-360M-Instruct
    alias: [chat, gpt-4o-mini]
    temperature: 0.3

  - model: HuggingFaceTB/SmolLM2-135M-Instruct
    alias: tiny
    ctx: 1024
    max_tokens: 128

  - model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    alias: large
    quant: q4_0
    cache_type: int8
    cache_memory: 512MiB
    draft: prompt-lookup
