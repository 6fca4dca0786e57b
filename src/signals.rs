//! Ctrl-C and SIGTERM.

use std::{io, process, thread};

/// Waits on a runtime of its own, because the server's ends before the disk cache is written.
pub fn exit_at_next_signal() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signal = {
        let _entered = runtime.enter();
        stop_signal()?
    };
    thread::Builder::new().spawn(move || {
        runtime.block_on(signal);
        process::exit(0)
    })?;
    Ok(())
}

/// Completes at the first Ctrl-C or SIGTERM after this call.
#[cfg(unix)]
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Completes at the first Ctrl-C after this call.
#[cfg(windows)]
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
