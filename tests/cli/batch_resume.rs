use std::fs;

use crate::batch::{Batch, completion, completions, essence};
use crate::support::{FOLDER, GGUF, assert_has, text_of};

#[test]
fn an_output_cut_anywhere_is_completed() {
    // The repeat must be noticed even when the row that it repeats is from an earlier run.
    let batch = Batch::new(completions(3) + &completion(0, 1));
    assert_eq!(batch.run(&[]).code, Some(3));
    let (whole, expected) = (batch.written(), essence(&batch.rows()));
    let second = whole.find('\n').unwrap() + 1;
    for cut in [0, 1, 30, second - 1, second, second + 1, second + 200, whole.len() - 1] {
        fs::write(&batch.output, &whole.as_bytes()[..cut]).unwrap();
        assert_eq!(batch.run(&[]).code, Some(3));
        assert_eq!(essence(&batch.rows()), expected, "cut at {cut}");
        // Replies have random ids, so these rows were not made again.
        let kept = whole.as_bytes()[..cut].iter().rposition(|&byte| byte == b'\n');
        assert!(batch.written().starts_with(&whole[..kept.unwrap_or(0)]));
    }
}

#[test]
fn blank_lines_or_zeros_after_the_last_row_are_dropped() {
    let batch = Batch::new(completions(3));
    batch.run(&[]).succeeds();
    let (whole, expected) = (batch.written(), essence(&batch.rows()));
    for kept in [whole.split_inclusive('\n').next().unwrap(), &whole] {
        for tail in ["\r\n\n".into(), "\0".repeat(20_000)] {
            fs::write(&batch.output, [kept, &tail].concat()).unwrap();
            batch.run(&[]).succeeds();
            assert!(batch.written().starts_with(kept) && essence(&batch.rows()) == expected);
        }
    }
}

/// Outputs that users have kept stop resuming if this changes.
#[test]
fn version_1_ids_are_as_documented() {
    let batch = Batch::new(completions(2));
    batch.run(&[]).succeeds();
    let digest = |parts: [&[u8]; 2]| blake3::hash(&parts.concat()).to_string();
    let model = digest([b"none", &fs::read(GGUF).unwrap()]);
    let line = digest([&1u64.to_le_bytes(), completion(1, 3).trim_end().as_bytes()]);
    let opening = format!(r#"{{"id":"batch_req_v1_{model:.16}_{line:.32}","#);
    assert!(batch.written().lines().nth(1).unwrap().starts_with(&opening));

    batch.run(&["--overwrite", "--chat-format=chatml", "--temperature=0.50"]).succeeds();
    let flags = b"\ntemperature=0.5\nchat_format=\"chatml\"";
    let model = digest([b"none", &[&fs::read(GGUF).unwrap(), &flags[..]].concat()]);
    assert_has(&batch.written(), &format!("batch_req_v1_{model:.16}_{line:.32}"));
}

#[test]
fn the_input_may_grow_and_be_saved_in_another_form_and_the_model_may_move() {
    let batch = Batch::new(completions(2));
    batch.run(&[]).succeeds();
    let before = batch.written();
    fs::write(&batch.input, completions(4).replace('\n', "\r\n\r\n")).unwrap();
    let moved = batch.folder.path().join("moved.gguf");
    fs::copy(GGUF, &moved).unwrap();
    let said = batch.run_on(text_of(&moved), &["--max-running=1"]).succeeds().stderr;
    assert_has(&said, "Resuming at line 5, after 2 rows");
    assert!(batch.written().starts_with(&before) && batch.rows().len() == 4);
}

#[test]
fn an_output_that_is_not_this_runs_is_left_alone() {
    let batch = Batch::new(completions(3));
    batch.run(&[]).succeeds();
    let (own, input) = (batch.written(), completions(3));
    let refuses = |model, flags: &[&str], input: &str, output: &str, words| {
        fs::write(&batch.input, input).unwrap();
        fs::write(&batch.output, output).unwrap();
        batch.run_on(model, flags).fails_with(words);
        assert_eq!(batch.written(), output);
    };
    for foreign in ["notes", "\n", &input, r#"{"id":"batch_req_abc","custom_id":"row-0"}"#] {
        refuses(GGUF, &[], &input, foreign, "line 1 is not a row that run-batch wrote");
    }
    refuses(GGUF, &[], &completions(4), &(own.clone() + "notes"), "line 4 is not a row");
    refuses(GGUF, &[], &input, &own.replace("_v1_", "_v2_"), "a later tokenmill");
    refuses(GGUF, &[], &input, &own.replacen("}\n", "\n", 1), "line 1 is damaged");
    refuses(GGUF, &[], &input.replace("😀 1", "😀 7"), &own, "does not answer line 2");
    refuses(GGUF, &[], &completions(2), &own, "line 3 is beyond");
    refuses(FOLDER, &[], &input, &own, "another model");
    for flag in [&["--quant=q8_0"], &["--top-k=1"], &["--chat-format=chatml"], &["--cl100k-input"]]
    {
        refuses(GGUF, flag, &input, &own, "another model, or other flags");
    }
    refuses(GGUF, &["--overwrite", "--ctx=99999"], &input, &own, "99999");

    fs::write(&batch.output, own.repeat(2)).unwrap();
    batch.run_on(FOLDER, &["--overwrite"]).succeeds();
    assert_eq!(batch.rows().len(), 3);
}

#[test]
fn the_input_is_never_the_output() {
    let batch = Batch::new(completions(1));
    fs::hard_link(&batch.input, &batch.output).unwrap();
    batch.run(&["--overwrite"]).fails_with("it is the input");
    assert_eq!(batch.written(), completions(1));
}

#[cfg(unix)]
mod stopped {
    use std::process::Command;

    use nix::sys::signal::{Signal, kill};
    use nix::unistd::Pid;
    use serde_json::json;

    use super::*;
    use crate::support::{Outcome, endless_checkpoint, eventually};

    #[test]
    fn a_signal_leaves_only_finished_rows_and_a_running_batch_holds_its_output() {
        let model = endless_checkpoint();
        let model = text_of(model.path());
        // The context makes the third row endless for one run, and short for the next.
        let body = json!({"prompt": "hello", "ignore_eos": true, "max_tokens": 400_000, "seed": 1});
        let open_ended = crate::batch::line("open", "/v1/completions", &body);
        let batch = Batch::new(completions(2) + &open_ended + &completion(3, 1));
        batch.run_on(model, &["--ctx=32"]).succeeds();
        let expected = essence(&batch.rows());
        for (signal, code) in [(Signal::SIGINT, Some(130)), (Signal::SIGKILL, None)] {
            fs::write(&batch.output, "").unwrap();
            let child = batch.command(model).spawn().unwrap();
            eventually(|| batch.written().matches('\n').count() == 2);
            let second = batch.run_on(model, &["--overwrite", "--ctx=32"]);
            kill(Pid::from_raw(child.id() as i32), signal).unwrap();
            assert_eq!(Outcome::of(child).code, code);
            second.fails_with("another run is writing it");
            assert_eq!(essence(&batch.rows()), expected[..2]);
            batch.run_on(model, &["--ctx=32"]).succeeds();
            assert_eq!(essence(&batch.rows()), expected);
        }
    }

    #[test]
    fn a_write_that_fails_halfway_stops_the_run_and_the_next_completes_it() {
        let batch = Batch::new(completions(20));
        batch.run(&[]).succeeds();
        let expected = essence(&batch.rows());
        // A limit on file size stands in for a full disk.
        let (run, mut limited) = (batch.command(GGUF), Command::new("sh"));
        limited.args(["-c", "trap '' XFSZ; ulimit -f 4; exec \"$@\" --overwrite", "sh"]);
        let stopped = limited.arg(run.get_program()).args(run.get_args()).output().unwrap();
        assert_eq!(stopped.status.code(), Some(1));
        assert_has(&String::from_utf8_lossy(&stopped.stderr), "cannot write");
        assert_has(&batch.run(&[]).succeeds().stderr, "Resuming at line");
        assert_eq!(essence(&batch.rows()), expected);
    }
}
