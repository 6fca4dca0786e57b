//! The specification, against the server that it describes.

use serde_json::{Value, json};

use crate::client::{CHAT, Client, read};

/// The method, path and description of each operation.
pub fn operations(specification: &Value) -> Vec<(String, &str, &Value)> {
    let mut operations = Vec::new();
    for (path, item) in specification["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            operations.push((method.to_uppercase(), path.as_str(), operation));
        }
    }
    operations
}

fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value["$ref"].as_str());
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(value.as_array().into_iter().flatten()).for_each(|it| references(it, found));
}

#[test]
fn every_route_is_described_and_every_reference_resolves() {
    let (status, specification) = Client::start().get("/openapi.json");
    assert_eq!((status, &specification["openapi"]), (200, &json!("3.1.0")));
    let operations = operations(&specification);
    let paths: Vec<_> = operations.iter().map(|(_, path, _)| *path).collect();
    let expected = "/controller/scheduler /detokenize /extras/detokenize /extras/tokenize \
        /extras/tokenize/count /health /healthz /metrics /openapi.json /ping /tokenize \
        /tokenizer_info /v1/chat/completions /v1/chat/completions/render /v1/chat/reward \
        /v1/completions /v1/completions/render /v1/embeddings /v1/messages \
        /v1/messages/count_tokens /v1/models /v1/models/{id} /v1/rerank /v1/responses \
        /v1/responses /v1/responses/render /v1/responses/{id} /v1/responses/{id} /v1/reward \
        /v2/rerank /version";
    assert_eq!(paths.join(" "), expected);

    let mut found = Vec::new();
    references(&specification, &mut found);
    assert!(found.len() > operations.len());
    for reference in found {
        assert!(specification.pointer(&reference[1..]).is_some(), "{reference}");
    }
    // This server has no keys.
    let security = &specification["paths"][CHAT]["post"]["security"];
    assert_eq!(security, &json!([{"bearer": []}, {"api_key": []}, {}]));
    assert_eq!(specification["components"]["securitySchemes"]["bearer"]["scheme"], "bearer");
    for name in ["TextInput", "TokenInput", "TokenizeRequest"] {
        assert!(specification["components"]["schemas"][name]["properties"]["model"].is_object());
    }
    for path in [CHAT, "/v1/completions", "/v1/responses", "/v1/messages"] {
        let content = &specification["paths"][path]["post"]["responses"]["200"]["content"];
        let reference = content["application/json"]["schema"]["$ref"].as_str().unwrap();
        let reply = specification.pointer(&reference[1..]).unwrap();
        assert!(reply["properties"]["kv_transfer_params"].is_object(), "{reference}");
    }
}

#[test]
fn each_status_that_a_route_gives_is_documented() {
    let servers = [Client::without_model(Default::default()), crate::models::two_models()];
    let specification = servers[0].get("/openapi.json").1;
    let too_many = format!("[{}]", "[],".repeat(300_000));
    for (method, path, operation) in operations(&specification) {
        let target = path.replace("{id}", "owl");
        for client in &servers {
            let foreign = [("origin", "https://chat.example")];
            let mut replies = vec![client.send_with(&method, &target, &foreign, ())];
            if method != "POST" {
                let queries = ["?format=json", "?format=json&model=owl", "?format=&model=&model="];
                replies
                    .extend(queries.map(|it| client.send(&method, &format!("{target}{it}"), ())));
            } else {
                let bodies = ["", "{}", r#"{"model": "owl"}"#, &too_many];
                replies.extend(bodies.map(|body| client.send(&method, path, body)));
            }
            for (status, body) in replies.into_iter().map(read) {
                let content = &operation["responses"][status.to_string()]["content"];
                assert!(content["application/json"].is_object(), "{path}: {status} {body}");
            }
        }
    }
}

#[test]
fn an_unknown_route_says_where_to_look() {
    let client = Client::without_model(Default::default());
    for (path, advice) in
        [("/v1", "/openapi.json"), ("/models", "base URL"), ("/v1/v1/models", "base URL")]
    {
        let (status, refusal) = client.get(path);
        assert_eq!(status, 404);
        assert!(refusal["error"]["message"].as_str().unwrap().contains(advice), "{refusal}");
    }
}

#[test]
fn a_route_of_the_responses_api_that_is_not_served_names_its_substitute() {
    let client = Client::without_model(Default::default());
    for (method, end, advice) in [
        ("POST", "input_tokens", "/v1/responses/render"),
        ("POST", "compact", "`truncation`"),
        ("POST", "resp_1/cancel", "Close the connection"),
        ("GET", "resp_1/input_items", "Keep the input"),
    ] {
        let (status, refusal) = read(client.send(method, &format!("/v1/responses/{end}"), ()));
        assert_eq!(status, 404);
        assert!(refusal["error"]["message"].as_str().unwrap().contains(advice), "{refusal}");
    }
}

#[test]
fn the_version_is_the_package_s() {
    let version = json!({"version": env!("CARGO_PKG_VERSION")});
    assert_eq!(Client::without_model(Default::default()).get("/version"), (200, version));
}
