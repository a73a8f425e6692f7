//! Requests and replies between a tool and one node, each a line of JSON.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

const CLOSED: &str = "the other end has gone away";

pub enum TaskChannel {
    /// To a thread of this process.
    Thread(Sender<String>, Receiver<String>),
    /// To or from the node's service.
    Socket(BufReader<UnixStream>),
}

impl TaskChannel {
    pub fn pair() -> [Self; 2] {
        let [(to_a, at_a), (to_b, at_b)] = [mpsc::channel(), mpsc::channel()];
        [Self::Thread(to_b, at_a), Self::Thread(to_a, at_b)]
    }

    pub fn send_line(&mut self, line: String) -> Result<()> {
        match self {
            Self::Thread(sender, _) => sender.send(line).context(CLOSED),
            Self::Socket(stream) => writeln!(stream.get_mut(), "{line}").context(CLOSED),
        }
    }

    pub fn receive_line(&mut self) -> Result<String> {
        match self {
            Self::Thread(_, receiver) => receiver.recv().context(CLOSED),
            Self::Socket(stream) => stream.lines().next().context(CLOSED)?.context("no answer"),
        }
    }

    /// Node side: waits for the next request.
    pub fn request<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = self.receive_line()?;
        serde_json::from_str(&line).context("the request is from another version of k2mpi")
    }

    /// Node side: replies with success.
    pub fn reply(&mut self, reply: impl Serialize) -> Result<()> {
        self.send_line(serde_json::to_string(&Ok::<_, String>(reply))?)
    }

    /// Node side: replies with an error, if the tool is still listening.
    pub fn reply_error(&mut self, cause: &anyhow::Error) {
        let _ = self.send_line(serde_json::json!({"Err": format!("{cause:#}")}).to_string());
    }
}
