//! Reaches a runtime's diagnostic socket, and gives up on one that does not answer.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::anyhow;

use crate::dotnet::{Client, Endpoint, Hangup, Unreachable};
use crate::model::Pid;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// The error is a reason, with no advice.
pub fn connect(pid: Pid) -> anyhow::Result<(Client, Arc<Hangup>)> {
    let found = Endpoint::find(pid)?;
    let hangup = Arc::new(Hangup::default());
    let (answer, answered) = mpsc::channel();
    let watched = hangup.clone();
    crate::session::spawn("greeting", move || drop(answer.send(Client::greet(found, watched))))?;
    match answered.recv_timeout(ANSWER_TIMEOUT) {
        Ok(client) => Ok((client?, hangup)),
        Err(_) => {
            hangup.hang_up();
            Err(anyhow!(Unreachable::NotAnswering))
        }
    }
}
