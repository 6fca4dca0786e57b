"""Streams a reply with llama-cpp-python. Nothing here names tokenmill: two variables choose it.

eval "$(scripts/install_libllama.sh ~/.local/lib/tokenmill)"
python examples/chat.py model.gguf "Why is the sky blue?"
"""

import sys

from llama_cpp import Llama


def main(model: str, question: str) -> None:
    llama = Llama(model, n_ctx=2048, verbose=False)
    messages = [{"role": "user", "content": question}]
    for chunk in llama.create_chat_completion(messages, temperature=0, max_tokens=200, stream=True):
        print(chunk["choices"][0]["delta"].get("content", ""), end="", flush=True)
    print()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(f"Usage: {sys.argv[0]} MODEL QUESTION")
    main(*sys.argv[1:])
