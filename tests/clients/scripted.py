"""A Llama checkpoint with a long context that always says the same, for what a small model cannot.

It answers a user by thinking and calling one tool, and a tool's result by saying `ANSWER`. Its one
layer adds nothing, so each token depends only on the one before, and its weights spell that table.
"""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer

THOUGHT = "I need the tool."
ANSWER = "The tool has answered."
CONTEXT = 65_536
WIDTH = 32
TEMPLATE = r"""
{%- if tools -%}
<|im_start|>system
{% for tool in tools %}{{ tool|tojson }}{{ '\n' }}{% endfor -%}
Call one like this: <tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call><|im_end|>{{ '\n' }}
{%- endif -%}
{%- macro opening(previous) -%}
<|im_start|>assistant{{ '<|told|>' if previous.role == 'tool' else '<|asked|>' }}
{%- endmacro -%}
{%- for message in messages -%}
  {%- if message.role == 'assistant' -%}
    {{ opening(loop.previtem) }}
    {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif -%}
    {{ message.content or '' }}
    {%- for call in message.tool_calls or [] -%}
      {{ '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
      {{- call.function.arguments|tojson + '}\n</tool_call>' }}
    {%- endfor -%}
  {%- else -%}
    <|im_start|>{{ message.role + '\n' + message.content }}
  {%- endif -%}
  <|im_end|>{{ '\n' }}
{%- endfor -%}
{%- if add_generation_prompt %}{{ opening(messages[-1]) }}{% endif -%}
"""


def write(folder, base_tokenizer, name, arguments):
    """Writes the checkpoint, whose call is to `name` with one string. Each piece is one token."""
    ((key, value),) = arguments.items()
    # The call's head and its arguments have a grammar each, and no token can span the two.
    call = ['\n{"name": "', name, '", "arguments":', f' {{"{key}": "', value, '"}}\n']
    scripts = [
        ["<|asked|>", "<think>", THOUGHT, "</think>", "<tool_call>", *call, "</tool_call>"],
        ["<|told|>", ANSWER],
    ]
    tokenizer = Tokenizer.from_str(base_tokenizer.backend_tokenizer.to_str())
    tokenizer.add_special_tokens([script[0] for script in scripts])
    tokenizer.add_tokens([piece for script in scripts for piece in script[1:]])
    size, end = tokenizer.get_vocab_size(), tokenizer.token_to_id("<|im_end|>")

    # Direction 0 belongs to every other token, and ends the reply.
    embeddings, head = np.zeros((2, size, WIDTH), np.float32)
    embeddings[:, 0] = 1
    head[end, 0] = 10
    ids = [[tokenizer.token_to_id(piece) for piece in script] for script in scripts]
    steps = [step for script in ids for step in zip(script, script[1:], strict=False)]
    for direction, (token, following) in enumerate(steps, start=1):
        embeddings[token] = np.eye(WIDTH)[direction]
        head[following, direction] = 10

    weights = {"model.embed_tokens.weight": embeddings, "lm_head.weight": head}
    for norm in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        weights[f"model.{norm}.weight"] = np.ones(WIDTH, np.float32)
    for block, parts in {"self_attn": "q k v o", "mlp": "gate up down"}.items():
        for part in parts.split():
            zeros = np.zeros((WIDTH, WIDTH), np.float32)
            weights[f"model.layers.0.{block}.{part}_proj.weight"] = zeros
    config = {
        "model_type": "llama",
        "vocab_size": size,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "eos_token_id": end,
    }
    save_file(weights, folder / "model.safetensors")
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder
