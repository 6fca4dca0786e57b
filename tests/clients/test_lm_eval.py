"""lm-evaluation-harness scores a task the same through the server as through transformers."""

import datasets
import lm_eval
import pytest
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI
from lm_eval.tasks import TaskManager

# Of the summed logprobs of an answer.
TOLERANCE = 0.05

# Model-written. The right answer is first, and some are too hard for the model.
ITEMS = [
    ("What is the capital of Italy?", ["Rome", "Madrid", "Oslo"]),
    ("Which planet is closest to the Sun?", ["Mercury", "Jupiter", "Earth"]),
    ("What do bees make?", ["Honey", "Woollen socks", "Milk"]),
    ("What is 17 times 6?", ["102", "112", "96"]),
    ("Which gas do plants take in to make sugar?", ["Carbon dioxide", "Oxygen", "Helium"]),
    ("What is the French word for summer?", ["été", "hiver", "août"]),
    ("How is Tokyo written in Japanese?", ["東京", "大阪", "北京"]),
    ("What does `len([4, 5, 6])` give in Python?", ["3", "15", "An error"]),
    ("Why does ice float?", ["It is less dense than water", "It is cold", "It holds no salt"]),
    ("What is the capital of Australia?", ["Canberra", "Sydney", "Melbourne"]),
    ("Which is heaviest?", ["A tonne of feathers", "A kilogram of lead", "A brick"]),
    ("How many legs has a spider?", ["Eight", "Six", "Four"]),
]


def quiz(**_):
    rows = [{"question": question, "choices": choices} for question, choices in ITEMS]
    return {"test": datasets.Dataset.from_list(rows)}


def evaluate(backend):
    """The metrics, and each answer's logprob and whether it is the greedy one."""
    task = {
        "task": "quiz",
        "custom_dataset": quiz,
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [
            {"metric": name, "aggregation": "mean", "higher_is_better": True}
            for name in ("acc", "acc_norm")
        ],
    }
    report = lm_eval.simple_evaluate(
        backend, tasks=[task], task_manager=TaskManager(include_defaults=False), bootstrap_iters=0
    )
    answers = [answer for item in report["samples"]["quiz"] for answer in item["filtered_resps"]]
    return report["results"]["quiz"], *zip(*answers, strict=True)


@pytest.fixture(scope="module")
def expected(reference, tokenizer):
    return evaluate(HFLM(reference, tokenizer=tokenizer, batch_size=4))


@pytest.mark.parametrize(("tokenizer_backend", "batch_size"), [("huggingface", 1), ("remote", 8)])
def test_the_scores_are_the_same(server, repository, expected, tokenizer_backend, batch_size):
    backend = LocalCompletionsAPI(
        base_url=f"{server.url}/v1/completions",
        model=repository,
        tokenizer_backend=tokenizer_backend,
        batch_size=batch_size,
        max_retries=1,
    )
    metrics, scores, greedy = evaluate(backend)
    expected_metrics, expected_scores, expected_greedy = expected
    assert len(scores) == 3 * len(ITEMS)
    assert scores == pytest.approx(expected_scores, abs=TOLERANCE)
    assert greedy == expected_greedy
    assert metrics == expected_metrics
    # Neither chance nor every answer, or equal metrics would say little.
    assert 1 / 3 < metrics["acc,none"] < 1
