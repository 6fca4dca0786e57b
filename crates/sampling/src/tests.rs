use fastrand::Rng;

use crate::draw::Noise;
use crate::{Candidates, SampleError, Sampler, SamplingParams, score};

const MASKED: f32 = f32::NEG_INFINITY;

fn neutral() -> SamplingParams {
    SamplingParams::default()
}

fn sample(params: &SamplingParams, logits: &[f32]) -> Result<u32, SampleError> {
    Sampler::new(params, 0, &[]).sample(logits, &mut Candidates::default())
}

fn sequence(mut sampler: Sampler, logits: &[f32], length: usize) -> Vec<u32> {
    let mut scratch = Candidates::default();
    let next = |_| {
        let token = sampler.sample(logits, &mut scratch).unwrap();
        sampler.accept(token);
        token
    };
    (0..length).map(next).collect()
}

/// Flat to peaked, sometimes full of ties, sometimes partly masked.
fn random_logits(rng: &mut Rng) -> Vec<f32> {
    let length = rng.choice([1, 2, 63, 64, 65, 700, 5000]).unwrap();
    let spread = rng.choice([0.1, 1.0, 4.0]).unwrap();
    let (ties, masked) = (rng.u8(..4) == 0, rng.choice([0.0, 0.0, 0.9]).unwrap());
    let mut logits: Vec<f32> = (0..length)
        .map(|_| match -(1.0 - rng.f32()).ln() * spread - 3.0 {
            _ if rng.f32() < masked => MASKED,
            logit if ties => logit.round(),
            logit => logit,
        })
        .collect();
    logits[rng.usize(..length)] = -2.0;
    logits
}

fn sorted(logits: &[f32]) -> Vec<(u32, f64)> {
    let mut all: Vec<_> = (0..).zip(logits.iter().map(|&logit| f64::from(logit))).collect();
    all.retain(|(_, logit)| logit.is_finite());
    all.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap());
    all
}

/// The tokens that can be drawn, with their probabilities: everything sorted, in double precision.
fn distribution(params: &SamplingParams, logits: &[f32]) -> Vec<(u32, f64)> {
    let normalise = |all: &mut [(u32, f64)]| {
        let total: f64 = all.iter().map(|(_, weight)| weight).sum();
        all.iter_mut().for_each(|(_, weight)| *weight /= total);
    };
    let mut all = sorted(logits);
    if params.temperature == 0.0 {
        return vec![(all[0].0, 1.0)];
    }
    let max = all[0].1;
    all.iter_mut().for_each(|(_, x)| *x = ((*x - max) / f64::from(params.temperature)).exp());
    if params.top_k > 0 {
        all.truncate(params.top_k);
    }
    normalise(&mut all);
    let mut before = 0.0;
    all.retain(|(_, probability)| {
        let needed = before == 0.0 || before < f64::from(params.top_p) || params.top_p == 1.0;
        before += probability;
        needed
    });
    let best = all[0].1;
    all.retain(|(_, probability)| *probability >= best * f64::from(params.min_p));
    normalise(&mut all);
    all
}

fn penalised(params: &SamplingParams, logits: &[f32], prompt: &[u32], output: &[u32]) -> Vec<f32> {
    let penalise = |(token, &logit): (u32, &f32)| {
        let count = output.iter().filter(|&&other| other == token).count();
        let repeated = match params.repetition_penalty {
            _ if count == 0 && !prompt.contains(&token) => logit,
            penalty if logit > 0.0 => logit / penalty,
            penalty => logit * penalty,
        };
        let presence = if count > 0 { params.presence_penalty } else { 0.0 };
        repeated - (params.frequency_penalty * count as f32 + presence)
    };
    (0..).zip(logits).map(penalise).collect()
}

#[test]
fn every_chain_draws_what_the_naive_reference_draws() {
    let mut rng = Rng::with_seed(1);
    let mut scratch = Candidates::default();
    for _ in 0..1500 {
        let params = SamplingParams {
            temperature: rng.choice([0.0, 0.05, 0.7, 1.0, 2.0]).unwrap(),
            top_k: rng.choice([0, 0, 0, 1, 5, 40, 600, usize::MAX]).unwrap(),
            top_p: rng.choice([1.0, 1.0, 0.0, 0.3137, 0.9137, 0.99937]).unwrap(),
            min_p: rng.choice([0.0, 0.0, 0.0, 0.02, 0.4, 1.0]).unwrap(),
            repetition_penalty: rng.choice([1.0, 1.0, 0.5, 1.7]).unwrap(),
            frequency_penalty: rng.choice([0.0, 0.0, -0.5, 1.5]).unwrap(),
            presence_penalty: rng.choice([0.0, 0.0, -1.0, 2.0]).unwrap(),
            seed: rng.u64(..),
            ..neutral()
        };
        let logits = random_logits(&mut rng);
        let prompt: Vec<u32> = (0..rng.usize(..30)).map(|_| rng.u32(..80)).collect();
        let mut sampler = Sampler::new(&params, 3, &prompt);
        let mut output = Vec::new();
        for position in prompt.len()..prompt.len() + 4 {
            let noise = Noise::new(params.seed, 3).at(position as u64);
            let (_, expected) =
                distribution(&params, &penalised(&params, &logits, &prompt, &output))
                    .into_iter()
                    .map(|(token, probability)| (probability.ln() + noise.gumbel(token), token))
                    .max_by(|a, b| a.0.total_cmp(&b.0))
                    .unwrap();
            assert_eq!(sampler.sample(&logits, &mut scratch), Ok(expected), "{params:?}");
            sampler.accept(expected);
            output.push(expected);
        }
    }
}

fn assert_follows(tokens: &[u32], expected: &[(u32, f64)]) {
    let mut chi_square = 0.0;
    let mut counted = 0;
    for &(token, probability) in expected {
        let count = tokens.iter().filter(|&&other| other == token).count();
        let mean = probability * tokens.len() as f64;
        chi_square += (count as f64 - mean).powi(2) / mean;
        counted += count;
    }
    assert_eq!(counted, tokens.len(), "a token that was cut off has been drawn");
    let freedom = (expected.len() - 1) as f64;
    assert!(chi_square < freedom + 4.5 * (2.0 * freedom).sqrt(), "{chi_square} on {freedom}");
}

#[test]
fn draws_follow_the_distribution_across_positions_seeds_and_choices() {
    const DRAWS: u32 = 20_000;
    let logits: Vec<f32> = (0..150).map(|token| (token * 37 % 150) as f32 / 40.0).collect();
    for params in [
        neutral(),
        SamplingParams { temperature: 2.0, ..neutral() },
        SamplingParams { temperature: 0.5, top_k: 20, top_p: 0.8, ..neutral() },
        SamplingParams { top_p: 0.6, ..neutral() },
        SamplingParams { temperature: 0.7, min_p: 0.3, ..neutral() },
    ] {
        let expected = distribution(&params, &logits);
        let first = |seed, choice| {
            let params = SamplingParams { seed, ..params.clone() };
            sequence(Sampler::new(&params, choice, &[]), &logits, 1)[0]
        };
        assert_follows(&sequence(Sampler::new(&params, 0, &[]), &logits, DRAWS as _), &expected);
        assert_follows(&Vec::from_iter((0..DRAWS).map(|seed| first(seed.into(), 0))), &expected);
        assert_follows(&Vec::from_iter((0..DRAWS).map(|choice| first(0, choice))), &expected);
    }
}

#[test]
fn a_sequence_resumed_from_a_longer_prompt_goes_on_the_same() {
    let logits = [0.0; 100];
    let whole = sequence(Sampler::new(&neutral(), 0, &[7]), &logits, 20);
    let prompt = [&[7], &whole[..8]].concat();
    assert_eq!(sequence(Sampler::new(&neutral(), 0, &prompt), &logits, 12), whole[8..]);
    assert_ne!(sequence(Sampler::new(&neutral(), 1, &[7]), &logits, 20), whole);
}

#[test]
fn a_model_with_similar_logits_usually_draws_the_same_token() {
    let mut rng = Rng::with_seed(2);
    let target: Vec<f32> = (0..500).map(|_| rng.f32() * 3.0).collect();
    let draft: Vec<f32> = target.iter().map(|logit| logit + rng.f32() * 0.2).collect();
    let draws = |logits| sequence(Sampler::new(&neutral(), 0, &[]), logits, 1000);
    let agreed = draws(&target).into_iter().zip(draws(&draft)).filter(|(a, b)| a == b).count();
    assert!(agreed > 930, "{agreed}");
}

#[test]
fn extreme_settings_do_not_overflow() {
    let logits = [f32::MIN, 29.999_998, 30.0, MASKED];
    for temperature in [1e-9, 1e-38, 1e-45] {
        for (top_p, min_p) in [(1.0, 0.0), (0.9, 0.0), (1.0, 0.1)] {
            let params = SamplingParams { temperature, top_p, min_p, ..neutral() };
            assert_eq!(sample(&params, &logits), Ok(2));
        }
    }
    assert_eq!(sample(&neutral(), &[f32::MIN, f32::MAX]), Ok(1));
    for (repetition_penalty, expected) in [(1e-45, 1), (f32::MAX, 2)] {
        let params = SamplingParams { repetition_penalty, ..neutral() };
        assert_eq!(sequence(Sampler::new(&params, 0, &[0, 1, 3]), &logits, 1), [expected]);
    }
}

#[test]
fn logits_that_describe_no_distribution_are_errors() {
    for params in [neutral(), SamplingParams { temperature: 0.0, ..neutral() }] {
        assert_eq!(sample(&params, &[]), Err(SampleError::NoCandidate));
        assert_eq!(sample(&params, &[MASKED; 70]), Err(SampleError::NoCandidate));
        for broken in [f32::NAN, f32::INFINITY] {
            for index in 0..70 {
                let mut logits = [1.0; 70];
                logits[index] = broken;
                assert_eq!(sample(&params, &logits), Err(SampleError::NotFinite));
                assert!(!score(&logits, index as u32, 3).chosen.logprob.is_finite());
            }
        }
    }
}

#[test]
fn scores_match_a_double_precision_log_softmax() {
    let mut rng = Rng::with_seed(3);
    let large = (0..260_000).map(|_| rng.f32() * 9.0 + 100.0).collect();
    let rows: Vec<_> = (0..200).map(|_| random_logits(&mut rng)).chain([large]).collect();
    for logits in rows {
        let all = sorted(&logits);
        let log_mass = all.iter().map(|(_, logit)| logit.exp()).sum::<f64>().ln();
        let (index, top) = (rng.usize(..all.len()), rng.choice([0, 1, 20, usize::MAX]).unwrap());
        let scores = score(&logits, all[index].0, top);
        assert_eq!(scores.top.len(), top.min(all.len()));
        for (index, scored) in scores.top.iter().enumerate().chain([(index, &scores.chosen)]) {
            assert_eq!((scored.token, scored.rank), (all[index].0, index as u32 + 1));
            let expected = all[index].1 - log_mass;
            assert!((f64::from(scored.logprob) - expected).abs() < 2e-7 * (1.0 - expected));
        }
    }
}

#[test]
fn masked_and_unknown_tokens_score_minus_infinity() {
    for token in [1, 99] {
        assert_eq!(score(&[0.0, MASKED], token, 0).chosen.logprob, MASKED);
    }
}
