"""The package's `Llama` class gives transformers' results on our library."""

import json
import pickle
from contextlib import closing
from pathlib import Path

import jsonschema
import llama_cpp
import numpy as np
import pytest
import references
from llama_cpp import Llama, LlamaGrammar
from llama_cpp.llama_chat_format import MTMDChatHandler
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding
from references import CONVERSATION, PROMPT, SCHEMA, TEXTS, TOLERANCE, greedy, stored
from transformers import RepetitionPenaltyLogitsProcessor

COUNT = 12


def load(path, **settings):
    return closing(Llama(str(path), verbose=False, **settings))


def complete(llama, prompt=PROMPT, **settings):
    settings = {"temperature": 0, "max_tokens": COUNT} | settings
    return llama.create_completion(prompt, **settings)["choices"][0]["text"]


@pytest.fixture(scope="module")
def llama(chat_gguf):
    with load(chat_gguf) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def continuation(reference, tokenizer):
    return greedy(reference, tokenizer, PROMPT, COUNT)


def test_the_package_is_the_pinned_one_and_has_no_library_of_its_own(installed):
    assert llama_cpp.__version__ == references.llama_package.VERSION
    assert not list(Path(llama_cpp.__file__).parent.rglob("*.so*"))
    assert Path(llama_cpp.llama_cpp._lib._name).parent == installed


def test_a_completion(llama, continuation):
    assert complete(llama) == continuation
    chunks = llama.create_completion(PROMPT, temperature=0, max_tokens=COUNT, stream=True)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == continuation
    assert complete(llama, stop=["."]) == continuation.split(".")[0]


def test_a_chat(llama, reference, tokenizer):
    reply = llama.create_chat_completion(CONVERSATION, temperature=0, max_tokens=COUNT)
    expected = greedy(reference, tokenizer, CONVERSATION, COUNT)
    assert reply["choices"][0]["message"]["content"] == expected


def test_a_chat_ends_at_the_end_token(llama):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    choice = llama.create_chat_completion(question, temperature=0, max_tokens=64)["choices"][0]
    assert choice["finish_reason"] == "stop"
    assert choice["message"]["content"].endswith("Paris.")


def test_logprobs(chat_gguf, reference, tokenizer):
    with load(chat_gguf, logits_all=True, n_ctx=64) as llama:
        reply = llama.create_completion(PROMPT, temperature=0, max_tokens=6, logprobs=2)
    choice = reply["choices"][0]
    expected = references.logprobs(reference, tokenizer, PROMPT + choice["text"])[-6:]
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=TOLERANCE)


def test_a_seed_repeats_a_draw(llama):
    first, again, other = (complete(llama, temperature=1.5, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("mode", [1, 2])
def test_mirostat_with_no_room_for_surprise_is_greedy(llama, continuation, mode):
    assert complete(llama, temperature=1, mirostat_mode=mode, mirostat_tau=0.0) == continuation


def test_a_repeat_penalty(llama, reference, tokenizer):
    prompt = "one two one two one two"
    # The package shows its samplers only the output.
    penalty = RepetitionPenaltyLogitsProcessor(5.0, len(tokenizer.encode(prompt)))
    expected = greedy(reference, tokenizer, prompt, COUNT, logits_processor=[penalty])
    assert complete(llama, prompt, repeat_penalty=5) == expected != complete(llama, prompt)


def test_a_grammar(llama):
    grammar = LlamaGrammar.from_string('root ::= " " ("Lyon" | "Nice") ", " [0-9]{3}')
    reply = llama.create_completion(PROMPT, grammar=grammar, temperature=1, seed=1, max_tokens=32)
    city, number = reply["choices"][0]["text"].split(", ")
    assert city in (" Lyon", " Nice") and len(number) == 3 and number.isdecimal()
    assert reply["choices"][0]["finish_reason"] == "stop"


@pytest.mark.parametrize("schema", [SCHEMA, None])
def test_json_mode(llama, schema):
    question = [{"role": "user", "content": 'Name one city in JSON, as {"city": "..."}.'}]
    form = {"type": "json_object"} | ({"schema": schema} if schema else {})
    reply = llama.create_chat_completion(
        question, response_format=form, temperature=0, max_tokens=200
    )
    value = json.loads(reply["choices"][0]["message"]["content"])
    jsonschema.validate(value, schema or {"type": "object"})


def test_a_named_tool_is_called(llama):
    function = {"name": "visit", "parameters": SCHEMA}
    reply = llama.create_chat_completion(
        [{"role": "user", "content": "Visit Paris."}],
        tools=[{"type": "function", "function": function}],
        tool_choice={"type": "function", "function": {"name": "visit"}},
        temperature=0,
        max_tokens=64,
    )
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    jsonschema.validate(json.loads(call["function"]["arguments"]), SCHEMA)


def test_logit_bias(llama, reference, tokenizer, continuation):
    (paris,), (cheese,) = tokenizer.encode(" Paris"), tokenizer.encode(" cheese")
    expected = greedy(reference, tokenizer, PROMPT, COUNT, suppress_tokens=[paris])
    assert complete(llama, logit_bias={paris: -100}) == expected != continuation
    assert complete(llama, logit_bias={cheese: 100}, max_tokens=2) == " cheese cheese"


def test_a_saved_state_continues_in_another_instance(llama, chat_gguf, continuation):
    prompt = llama.tokenize(PROMPT.encode())
    llama.reset()
    llama.eval(prompt[:-1])
    state = pickle.loads(pickle.dumps(llama.save_state()))
    with load(chat_gguf) as other:
        complete(other, "Something else entirely, and longer than the saved prompt")
        other.load_state(state)
        evaluated = []
        evaluate = other.eval
        other.eval = lambda tokens: (evaluated.append(list(tokens)), evaluate(tokens))
        assert complete(other) == continuation
    assert evaluated[0] == prompt[-1:]


def test_a_damaged_state_is_refused(llama, continuation):
    complete(llama)
    state = llama.save_state()
    state.llama_state = state.llama_state[:100] + bytes(100) + state.llama_state[200:]
    with pytest.raises(RuntimeError, match="Failed to set llama state data"):
        llama.load_state(state)
    llama.reset()
    assert complete(llama) == continuation


def test_drafts_do_not_change_the_text(llama, chat_gguf):
    prompt = "red green blue yellow. red green blue black. red green"
    draft = LlamaPromptLookupDecoding(num_pred_tokens=4)
    with load(chat_gguf, draft_model=draft, n_ctx=64) as drafting:
        assert complete(drafting, prompt) == complete(llama, prompt)


def test_embeddings(embedding_gguf):
    with load(embedding_gguf, embedding=True) as llama:
        together = [item["embedding"] for item in llama.create_embedding(TEXTS)["data"]]
        assert [llama.embed(text) for text in TEXTS] == together
    references.assert_embeds_texts(together)


@pytest.mark.parametrize("family", ["llama-yarn", "gpt-oss", "gemma4", "qwen3_5-options", "phi3"])
def test_the_default_settings_suit_other_families(fixtures, family):
    expected = stored(fixtures / family / "expected.json")
    with load(fixtures / family / "model.gguf", logits_all=True) as llama:
        actual = scores(llama, expected["tokens"])
    assert actual == pytest.approx(expected["logprobs"], abs=TOLERANCE)


def scores(llama, tokens):
    llama.eval(tokens)
    table = Llama.logits_to_logprobs(llama.scores[: len(tokens) - 1])
    return table[np.arange(len(tokens) - 1), tokens[1:]]


@pytest.mark.parametrize("name", ["plain", "hybrid-experts"])
def test_a_lora_scores_as_in_peft(fixtures, name):
    folder = fixtures / "adapters" / name
    expected = stored(folder / "expected.json")
    base = fixtures / expected["base"] / "model.gguf"

    def scored(**settings):
        with load(base, logits_all=True, **settings) as llama:
            return scores(llama, expected["tokens"])

    adapter = str(folder / "adapter.gguf")
    assert scored(lora_path=adapter) == pytest.approx(expected["logprobs"], abs=TOLERANCE)
    assert scored() != pytest.approx(expected["logprobs"], abs=TOLERANCE)
    assert scored(lora_path=adapter, lora_scale=0) == pytest.approx(scored(), abs=1e-6)


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl", "qwen3_5-vision"])
def test_three_images_get_the_reply_of_transformers(fixtures, family):
    folder = fixtures / family
    case = stored(folder / "expected-media.json")[1]
    handler = MTMDChatHandler(str(folder / "mmproj.gguf"), verbose=False)
    with load(folder / "model.gguf", chat_handler=handler, n_ctx=1024) as llama:
        message = references.stored_message(fixtures, case)
        reply = llama.create_chat_completion([message], temperature=0, max_tokens=9)
        # Random weights write no valid text, so compare the ids.
        start = reply["usage"]["prompt_tokens"]
        assert llama.input_ids[start : start + 8].tolist() == case["reply"]


def test_a_real_model_sees_an_image(vision_gguf, vision_mmproj):
    handler = MTMDChatHandler(str(vision_mmproj), verbose=False)
    with load(vision_gguf, chat_handler=handler, n_ctx=1024) as llama:
        question = references.colour_question("green")
        reply = llama.create_chat_completion(question, temperature=0, max_tokens=COUNT)
    assert "green" in reply["choices"][0]["message"]["content"].lower()


def test_a_file_that_is_no_model_is_refused(tmp_path, errors):
    (tmp_path / "notes.gguf").write_text("These are not weights.")
    with pytest.raises(ValueError, match="Failed to load model"):
        Llama(str(tmp_path / "notes.gguf"), verbose=False)
    assert len(errors) == 1 and "GGUF" in errors[0]
