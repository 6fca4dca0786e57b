//! Media on real kernels.

use tokenmill_engine::{Adapter, EngineOptions, Job, MediaSpan, Scheduler};
use tokenmill_model::Context;

use crate::same_bits::{PLAIN, Setup, check_with, fixture, job, serve};
use crate::support::{Client, picture};

#[test]
fn bits_do_not_depend_on_the_cache_the_crowd_or_drafts() {
    for (model, parts, grid, is_causal) in [
        ("llama/hf", 1, None, true),
        ("gemma3/hf", 1, None, false),
        ("gemma4/hf", 1, None, false),
        ("qwen3_5/hf", 1, Some([5, 8]), true),
        ("qwen3_vl_moe/model.gguf", 2, Some([5, 8]), true),
    ] {
        let setup = Setup::of(model);
        let width = parts * setup.core().model().info().hidden_size;
        let span = |seed, start| MediaSpan { grid, is_causal, ..picture(seed, start, 40, width) };
        check_with(setup, 1.3, &[span(1, 10), span(2, 50), span(1, 235)]);

        // Each way of giving the first picture has a say in the reply.
        let mut variants = vec![vec![], vec![span(1, 10)], vec![span(2, 10)]];
        variants.push(vec![match grid {
            Some(_) => MediaSpan { grid: Some([8, 5]), ..span(1, 10) },
            None => MediaSpan { is_causal: !is_causal, ..span(1, 10) },
        }]);
        let (mut scheduler, mut outcomes) = (setup.scheduler(EngineOptions::default()), Vec::new());
        for media in variants {
            let job = Job { media: media.into(), max_tokens: 1, ..job(1, 55, 0.0) };
            let (outcome, _) = serve(&mut scheduler, &[], &job);
            assert!(outcome.tokens.len() == 1, "{model}");
            outcomes.push(outcome);
        }
        assert!(outcomes[2..].iter().chain(&outcomes[..1]).all(|it| *it != outcomes[1]), "{model}");
    }
}

#[test]
fn an_activated_adapter_shares_the_media_before_its_trigger_and_none_after() {
    let start = || PLAIN.scheduler(EngineOptions::default());
    let alone = |scheduler: &mut Scheduler<Context>, is_adapted: bool| {
        let model = scheduler.core().model();
        let adapter = Adapter::load(model, &fixture("adapters/activated/adapter.gguf")).unwrap();
        let prompt = [&[1; 40], adapter.trigger(), &[1; 40]].concat();
        let span = |at| picture(1, at, 30, model.info().hidden_size);
        let grown = Job { media: [span(5), span(45)].into(), ..job(1, 1, 1.0) };
        let adapter = is_adapted.then(|| adapter.into());
        serve(scheduler, &[], &Job { prompt: prompt.into(), adapter, max_tokens: 5, ..grown })
    };
    let mut scheduler = start();
    let (base, _) = alone(&mut scheduler, false);
    let (adapted, stats) = alone(&mut scheduler, true);
    assert_eq!(stats.cached_tokens, 40);
    assert!(adapted != base && adapted == alone(&mut start(), true).0);
}

#[test]
fn media_that_does_not_suit_the_model_fails_alone() {
    let width = PLAIN.core().model().info().hidden_size;
    let with = |span| Job { media: [span].into(), max_tokens: 3, ..job(1, 20, 0.0) };
    let right = with(picture(1, 2, 4, width));
    let (alone, _) = serve(&mut PLAIN.scheduler(EngineOptions::default()), &[], &right);
    for (wrong, cause) in [
        (picture(2, 0, 4, width + 1), "takes no embeddings of"),
        (picture(2, 0, 4, 2 * width), "takes no embeddings of"),
        (MediaSpan { grid: Some([2, 2]), ..picture(2, 0, 4, width) }, "only one axis"),
    ] {
        let mut scheduler = PLAIN.scheduler(EngineOptions::default());
        let mut client = Client::submit(&mut scheduler, &[with(wrong), right.clone()]);
        while !client.read() {
            assert!(scheduler.step());
        }
        assert!(matches!(&client.outcomes[0].finish, Some(Err(reason)) if reason.contains(cause)));
        assert!(client.outcomes[1] == alone);
    }
}
