//! Reward and rerank, against transformers.

use serde_json::{Value, json};

use super::{RERANK, REWARD, assert_close, expected, numbers, serve};
use crate::client::{Client, each, list, with};

const QUERY: &str = "What turns the wheel?";

fn score(client: &Client, body: &Value) -> Vec<f64> {
    numbers(&client.ok(REWARD, body)["data"][0]["score"])
}

fn conversation(contents: &[Value]) -> Value {
    let turns = ["user", "assistant"].iter().cycle().zip(contents);
    json!({"messages": Value::from_iter(turns.map(|(role, it)| json!({"role": role, "content": it})))})
}

fn sigmoid(score: f64) -> f64 {
    1.0 / (1.0 + (-score).exp())
}

#[test]
fn a_decoder_scores_the_templated_conversation() {
    let (client, case) = (serve("llama-reward"), &expected("llama-reward")[0]);
    let body =
        with(&conversation(&[QUERY.into(), "The water.".into()]), json!({"request_id": "r"}));
    let reply = client.ok("/v1/chat/reward", &body);
    assert_eq!((&reply["id"], &reply["object"]), (&json!("reward-r"), &json!("object")));
    assert_eq!(reply["usage"]["prompt_tokens"], list(&case["tokens"]).len());
    let raw = score(&client, &body);
    assert_eq!(reply["data"], json!([{"index": 0, "object": "reward", "score": raw}]));
    assert_close(&raw, &numbers(&case["output"]), 2e-3);
    assert_eq!(score(&client, &json!({"messages": case["tokens"]})), raw);

    assert_eq!(score(&client, &with(&body, json!({"dimensions": 2}))), raw[..2]);
    let total: f64 = raw.iter().map(|score| score.exp()).sum();
    let first_two = score(&client, &with(&body, json!({"dimensions": 2, "normalize": true})));
    assert_close(&first_two, &[raw[0].exp() / total, raw[1].exp() / total], 1e-6);
}

#[test]
fn an_encoder_scores_one_message_as_a_text_and_more_as_a_pair() {
    for name in ["bert-classifier", "xlm-roberta-classifier"] {
        let client = serve(name);
        for case in expected(name) {
            let body = conversation(list(&case["texts"]));
            let raw = score(&client, &body);
            assert_close(&raw, &numbers(&case["output"]), 2e-3);
            let probability = score(&client, &with(&body, json!({"normalize": true})));
            assert_close(&probability, &[sigmoid(raw[0])], 1e-6);
        }
        let of = |texts: Value| score(&client, &conversation(list(&texts)));
        assert_eq!(of(json!(["a", "b", "c"])), of(json!(["a\nb", "c"])));
    }
}

#[test]
fn rerank_gives_the_sigmoid_of_each_pair_best_first() {
    for name in ["bert-classifier", "xlm-roberta-classifier"] {
        let (client, pairs) = (serve(name), &expected(name)[1..]);
        let texts = each(pairs, "/texts/1");
        let body = json!({"query": QUERY, "documents": texts});
        let reply = client.ok(RERANK, &body);
        let results = list(&reply["results"]);
        let scores = numbers(&each(results, "/relevance_score"));
        assert!(scores.len() == pairs.len() && scores.is_sorted_by(|one, next| one >= next));
        let index = |result: &Value| result["index"].as_u64().unwrap() as usize;
        let raw = results.iter().map(|result| numbers(&pairs[index(result)]["output"])[0]);
        assert_close(&scores, &Vec::from_iter(raw.map(sigmoid)), 1e-3);
        let tokens: usize = pairs.iter().map(|case| list(&case["tokens"]).len()).sum();
        assert_eq!(reply["usage"]["total_tokens"], tokens);
        assert!(results.iter().all(|result| result.get("document").is_none()));

        let objects =
            Value::from_iter(list(&texts).iter().map(|text| json!({"text": text, "id": 7})));
        let more = json!({"documents": objects, "top_n": 2, "return_documents": true});
        let best =
            results[..2].iter().map(|it| with(it, json!({"document": {"text": texts[index(it)]}})));
        assert_eq!(client.ok(RERANK, &with(&body, more))["results"], Value::from_iter(best));
        for top_n in [0, 99] {
            assert_eq!(
                client.ok(RERANK, &with(&body, json!({"top_n": top_n})))["results"],
                reply["results"]
            );
        }
    }
}

#[test]
fn a_pair_is_truncated_from_its_longer_text() {
    let client = serve("bert-classifier");
    let results = |query: usize, document: usize, limit: Option<usize>| {
        let (query, document) = ("a ".repeat(query), "b ".repeat(document));
        let body =
            json!({"query": query, "documents": [document], "truncate_prompt_tokens": limit});
        client.ok(RERANK, &body)["results"].clone()
    };
    // Three of the twelve are special.
    for (query, document, kept) in
        [(2, 500, (2, 7)), (500, 2, (7, 2)), (500, 400, (5, 4)), (400, 500, (4, 5))]
    {
        assert_eq!(results(query, document, Some(12)), results(kept.0, kept.1, None));
    }
}
